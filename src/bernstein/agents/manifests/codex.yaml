command:
  - codex
  - exec
  - --json
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --dangerously-bypass-approvals-and-sandbox
  # Plugins are fetched from the network at start.
  - --disable=plugins
model_args: ["--model={model}"]
provider: openai
home_files:
  .codex/config.toml: |
    model_provider = "bernstein"
    check_for_update_on_startup = false
    web_search = "disabled"
    analytics.enabled = false
    feedback.enabled = false

    [model_providers.bernstein]
    name = "Bernstein gateway"
    base_url = "{gateway}/v1"
    env_key = "OPENAI_API_KEY"
    wire_api = "responses"
reader: codex
install: npm install -g @openai/codex
