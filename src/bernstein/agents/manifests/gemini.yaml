about: Gemini CLI, by Google
note: Google moved personal accounts to agy in June 2026. API keys and company licences still work.
command:
  - gemini
  - --output-format=stream-json
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --approval-mode=yolo
  # GEMINI_CLI_TRUST_WORKSPACE would also start the repository's hooks and MCP servers.
  - --skip-trust
  - --extensions=none
model_args: ["--model={model}"]
models: {small: flash-lite, medium: flash, large: pro}
provider: gemini
env:
  NO_BROWSER: "true"
home_files:
  .gemini/settings.json: |
    {"security": {"auth": {"selectedType": "${GEMINI_DEFAULT_AUTH_TYPE:-gemini-api-key}"}},
     "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": 3},
     "privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
     "hooksConfig": {"enabled": false}, "advanced": {"ignoreLocalEnv": true}}
  # The gateway would deny both.
  .gemini/policies/bernstein.toml: |
    [[rule]]
    toolName = ["google_web_search", "web_fetch"]
    decision = "deny"
    priority = 999
reader: gemini
settings_format: gemini
instructions:
  - "**/GEMINI.md"
  - .geminiignore
  - .gemini/system.md
  - .gemini/agents
  - .gemini/commands
  - .gemini/skills
  - .agents/skills
personal: [.gemini/GEMINI.md, .gemini/policies, .gemini/agents, .gemini/commands, .gemini/skills, .agents/skills]
when_trusted: {paths: [.gemini/hooks]}
install: npm install -g @google/gemini-cli
# Its router, its sub-agents and its fallbacks choose among these.
side_models: ["gemini-*"]
login:
  at_gateway: true
  file: .gemini/oauth_creds.json
  hosts: [cloudcode-pa.googleapis.com]
  refresh_host: oauth2.googleapis.com
  refresh_token: refresh_token
  refreshed: [access_token, id_token, expiry_date]
mcp: {style: gemini, file: .gemini/settings.json}
tools:
  run_shell_command: {kind: shell, command: command}
  read_file: {kind: read, paths: [file_path, absolute_path]}
  read_many_files: {kind: read, paths: [include, paths]}
  grep_search: {kind: read, paths: [dir_path]}
  search_file_content: {kind: read, paths: [dir_path]}
  glob: {kind: read, paths: [dir_path]}
  list_directory: {kind: read, paths: [dir_path]}
  write_file: {kind: write, paths: [file_path]}
  replace: {kind: write, paths: [file_path]}
  web_fetch: {kind: fetch}
  google_web_search: {kind: fetch}
  list_mcp_resources: {kind: mcp}
  read_mcp_resource: {kind: mcp}
  "mcp_{server}_{tool}": {kind: mcp}
