about: Qwen Code, by Alibaba
install: npm install -g @qwen-code/qwen-code
note: It needs Node 22 or later. On an older one, npm installs a release that reports a bad key as success.
command:
  - qwen
  - --output-format=stream-json
  - --auth-type=openai
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --approval-mode=yolo
  # Without this, the repository's own hooks and MCP servers start unasked.
  - --safe-mode
model_args: ["--model={model}"]
needs_model: true
provider: openai
env:
  QWEN_CODE_SUPPRESS_YOLO_WARNING: "1"
home_files:
  .qwen/settings.json: |
    {"general": {"enableAutoUpdate": false},
     "privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
     "memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false, "enableAutoSkill": false},
     "model": {"generationConfig": {"maxRetries": 1, "retryInitialDelayMs": 1000, "retryMaxDelayMs": 5000}}}
reader: claude
# It reads this even in safe mode, and rewrites it if it is of an older format.
set_aside: [.qwen/settings.json]
mcp: {style: gemini, file: .bernstein/mcp.json, args: ["--mcp-config={home}/.bernstein/mcp.json"]}
instructions: ["**/QWEN.md", "**/AGENTS.md", .qwenignore, .qwen/rules, .qwen/agents, .qwen/commands, .qwen/skills]
when_trusted: {paths: [.mcp.json, .qwen/hooks], remove: [--safe-mode]}
