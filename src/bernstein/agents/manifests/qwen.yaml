about: Qwen Code, by Alibaba
install: npm install -g @qwen-code/qwen-code
note: It needs Node 22 or later. On an older one, npm installs a release that reports a bad key as success.
command:
  - qwen
  - --output-format=stream-json
  - --auth-type=openai
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --approval-mode=yolo
  - --extensions=none
model_args: ["--model={model}"]
needs_model: true
provider: openai
env:
  QWEN_CODE_SUPPRESS_YOLO_WARNING: "1"
home_files:
  .qwen/settings.json: |
    {"disableAllHooks": true,
     "general": {"enableAutoUpdate": false},
     "privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
     "memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false, "enableAutoSkill": false},
     "model": {"generationConfig": {"maxRetries": 1, "retryInitialDelayMs": 1000, "retryMaxDelayMs": 5000}}}
reader: claude
# These name hooks, MCP servers and variables. Its --safe-mode would also drop the repository's instructions.
set_aside: [.qwen/settings.json, .qwen/.env, .qwen/extensions, .mcp.json]
settings_format: qwen
mcp: {style: gemini, file: .bernstein/mcp.json, args: ["--mcp-config={home}/.bernstein/mcp.json"]}
instructions: ["**/QWEN.md", "**/AGENTS.md", .qwenignore, .qwen/QWEN.md,
  .qwen/rules, .qwen/agents, .qwen/commands, .qwen/skills, .agents/skills]
when_trusted: {paths: [.qwen/hooks]}
tools:
  run_shell_command: {kind: shell, command: command}
  read_file: {kind: read, paths: [file_path]}
  grep_search: {kind: read, paths: [path]}
  glob: {kind: read, paths: [path]}
  write_file: {kind: write, paths: [file_path]}
  edit: {kind: write, paths: [file_path]}
  notebook_edit: {kind: write, paths: [notebook_path]}
  web_fetch: {kind: fetch}
  # It calls another tool, which its arguments name.
  tool_call: {kind: other, script: true}
  "mcp__{server}__{tool}": {kind: mcp}
