about: Kilo CLI, by Kilo Code
install: npm install -g @kilocode/cli
command:
  - kilo
  - run
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --auto
  - --pure
  # Without one, it pays a model to think of one.
  - --title=Task
model_args: ["--model=bernstein/{model}"]
needs_model: true
provider: openai
env:
  KILO_DISABLE_AUTOUPDATE: "1"
  KILO_TELEMETRY_LEVEL: "off"
  KILO_DISABLE_DEFAULT_PLUGINS: "1"
  KILO_DISABLE_LSP_DOWNLOAD: "1"
  KILO_DISABLE_MODELS_FETCH: "1"
  KILO_CONFIG_CONTENT: >-
    {"share": "disabled", "snapshot": false, "enabled_providers": ["bernstein"],
    "provider": {"bernstein": {"npm": "@ai-sdk/openai-compatible", "models": {"{model}": {}},
    "options": {"baseURL": "{gateway}/v1", "apiKey": "{token}"}}}}
home_files:
  # It installs its plugin library here at every start.
  .config/kilo/.npmrc: offline=true
# These name plugins, tools and MCP servers to start.
set_aside: [.kilo, .kilocode, .opencode, kilo.json, kilo.jsonc, opencode.json, opencode.jsonc]
instructions: ["**/AGENTS.md", "**/CLAUDE.md", .claude/skills, .agents/skills, .kilo]
settings_format: kilo
when_trusted: {remove: [--pure]}
tools:
  bash: {kind: shell, command: command}
  read: {kind: read, paths: [filePath]}
  grep: {kind: read, paths: [path]}
  glob: {kind: read, paths: [path]}
  write: {kind: write, paths: [filePath]}
  edit: {kind: write, paths: [filePath]}
  apply_patch: {kind: write, patch: patchText}
  webfetch: {kind: fetch}
  "{server}_{tool}": {kind: mcp}
