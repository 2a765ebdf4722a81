about: Vibe, by Mistral
install: uv tool install --python 3.12 mistral-vibe
# Without --trust, it loads none of the repository's instructions and skills.
command: [vibe, --trust, --auto-approve, --output=text, "--prompt-file={prompt_file}"]
models: {small: mistral-small-latest, medium: mistral-medium-latest, large: mistral-medium-latest}
provider: openai
server: {url: "https://api.mistral.ai/v1", key_variable: MISTRAL_API_KEY}
home_files:
  .vibe/config.toml: |
    active_model = "task"
    enable_telemetry = false
    enable_update_checks = false
    api_retry_max_elapsed_time = 10
    providers = [{name = "bernstein", api_base = "{gateway}/v1", api_key_env_var = "OPENAI_API_KEY"}]
    models = [{alias = "task", name = "{model}", provider = "bernstein"}]
instructions: ["**/AGENTS.md", .vibe/agents, .vibe/prompts, .vibe/skills, .agents/skills]
# With --trust, it starts what these name.
set_aside: [.vibe/config.toml, .vibe/hooks.toml, .vibe/skills.toml, .vibe/agents, .vibe/plugins, .vibe/tools]
