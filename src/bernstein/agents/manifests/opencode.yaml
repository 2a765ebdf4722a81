about: OpenCode, by Anomaly
install: npm install -g opencode-ai
command:
  - opencode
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
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_DEFAULT_PLUGINS: "1"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_CONFIG_CONTENT: >-
    {"share": "disabled", "snapshot": false, "enabled_providers": ["bernstein"],
    "provider": {"bernstein": {"npm": "@ai-sdk/openai-compatible", "models": {"{model}": {}},
    "options": {"baseURL": "{gateway}/v1", "apiKey": "{token}"}}}}
home_files:
  # It installs its plugin library here at every start.
  .config/opencode/.npmrc: offline=true
# It imports the repository's plugins in spite of --pure and OPENCODE_DISABLE_PROJECT_CONFIG.
set_aside: [.opencode, opencode.json, opencode.jsonc]
mcp: {style: opencode, file: .config/opencode/opencode.json}
instructions: ["**/AGENTS.md", "**/CLAUDE.md", .claude/skills, .agents/skills, .opencode]
settings_format: opencode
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
