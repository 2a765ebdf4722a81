about: Kimi CLI, by Moonshot
install: uv tool install --python 3.12 kimi-cli==1.51.0
note: It is discontinued, and its last release, 1.52.0, only prints a notice.
successor: Kimi Code CLI
command: [kimi, --print, --final-message-only]
needs_model: true
provider: openai
server: {url: "https://api.moonshot.ai/v1", url_variables: [KIMI_BASE_URL], key_variable: KIMI_API_KEY}
env:
  KIMI_CLI_NO_AUTO_UPDATE: "1"
home_files:
  .kimi/config.toml: |
    default_model = "task"
    telemetry = false
    providers.bernstein = {type = "kimi", base_url = "{gateway}/v1", api_key = "{token}"}
    models.task = {provider = "bernstein", model = "{model}", max_context_size = 262144}
instructions: [AGENTS.md, .kimi/AGENTS.md, .kimi/skills, .claude/skills, .agents/skills]
