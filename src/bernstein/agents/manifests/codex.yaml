about: Codex CLI, by OpenAI
command:
  - codex
  - exec
  - --json
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --dangerously-bypass-approvals-and-sandbox
  # Plugins are fetched from the network at start.
  - --disable=plugins
model_args: ["--model={model}"]
models: {small: gpt-6-luna, medium: gpt-6.1-terra, large: gpt-6.2-sol}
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
settings_format: codex
instructions: ["**/AGENTS.md", "**/AGENTS.override.md", .codex/rules, .codex/agents, .codex/skills, .agents/skills]
personal: [.codex/AGENTS.md, .codex/AGENTS.override.md, .codex/rules, .codex/agents, .codex/skills, .agents/skills]
when_trusted: {paths: [.codex/hooks.json, .codex/hooks, .agents/plugins], add: [--dangerously-bypass-hook-trust]}
install: npm install -g @openai/codex
# Sub-agents choose among these.
side_models: ["gpt-*", "codex-*"]
login:
  at_gateway: true
  file: .codex/auth.json
  folder_variable: CODEX_HOME
  hosts: [chatgpt.com]
  refresh_host: auth.openai.com
  refresh_token: tokens.refresh_token
  refreshed: [tokens.id_token, tokens.access_token, last_refresh]
mcp: {style: codex, file: .codex/config.toml}
tools:
  exec_command: {kind: shell, command: cmd, patch: cmd, folder: workdir}
  write_stdin: {kind: shell, command: chars}
  shell: {kind: shell, command: command, patch: command, folder: workdir}
  shell_command: {kind: shell, command: command, patch: command, folder: workdir}
  local_shell: {kind: shell, command: command, patch: command, folder: workdir}
  exec: {kind: shell, command: input, patch: input, script: true}
  view_image: {kind: read, paths: [path]}
  apply_patch: {kind: write, patch: input}
  list_mcp_resources: {kind: mcp}
  list_mcp_resource_templates: {kind: mcp}
  read_mcp_resource: {kind: mcp}
  "mcp__{server}__{tool}": {kind: mcp}
# Only its catalogue of models can turn its code mode off. This runs inside the sandbox.
without_scripts:
  - sh
  - -c
  - |
    folder={home}/.codex
    "$1" debug models --bundled </dev/null | sed 's/"tool_mode": *"[a-z_]*"/"tool_mode":null/g' >"$folder/models.json"
    if [ -s "$folder/models.json" ] && ! grep -q '^model_catalog_json' "$folder/config.toml"; then
      settings=$(cat "$folder/config.toml")
      printf 'model_catalog_json = "%s"\n%s\n' "$folder/models.json" "$settings" >"$folder/config.toml"
    fi
    exec "$@"
  - sh
