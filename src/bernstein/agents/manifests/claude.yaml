about: Claude Code, by Anthropic
command:
  - claude
  - --print
  - --output-format=stream-json
  - --verbose
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --dangerously-skip-permissions
  # The repository's instructions, rules, skills and sub-agents apply.
  - --setting-sources=user,project,local
  # Its hooks and MCP servers do not, until `bernstein trust`.
  - '--settings={"disableAllHooks":true}'
  - --strict-mcp-config
  # The gateway would deny both.
  - --disallowedTools=WebSearch,WebFetch
model_args: ["--model={model}"]
models: {small: haiku, medium: sonnet, large: opus}
provider: anthropic
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  DISABLE_AUTOUPDATER: "1"
  DISABLE_TELEMETRY: "1"
reader: claude
settings_format: claude
instructions:
  - "**/CLAUDE.md"
  - "**/CLAUDE.local.md"
  # It loads this where there is no CLAUDE.md.
  - "**/AGENTS.md"
  - "**/.claude/rules"
  - "**/.claude/agents"
  - "**/.claude/commands"
  - "**/.claude/skills"
  - .claude/agent-memory
  - .claude/agent-memory-local
  - .claude/output-styles
  - .claude/workflows
personal: [.claude/CLAUDE.md, .claude/rules, .claude/agents, .claude/commands, .claude/skills, .claude/output-styles]
when_trusted: {paths: [.mcp.json, .claude/hooks], remove: [--strict-mcp-config]}
install: npm install -g @anthropic-ai/claude-code
# Sub-agents, `opusplan` and its fallbacks choose among these.
side_models: ["claude-*"]
login:
  at_gateway: true
  file: .claude/.credentials.json
  folder_variable: CLAUDE_CONFIG_DIR
  hosts: [api.anthropic.com]
  refresh_host: platform.claude.com
  refresh_token: claudeAiOauth.refreshToken
  refreshed: [claudeAiOauth.accessToken, claudeAiOauth.expiresAt]
mcp: {style: claude, file: .bernstein/mcp.json, args: ["--mcp-config={home}/.bernstein/mcp.json"]}
tools:
  Bash: {kind: shell, command: command}
  PowerShell: {kind: shell, command: command}
  Monitor: {kind: shell, command: command}
  Read: {kind: read, paths: [file_path]}
  Grep: {kind: read, paths: [path]}
  Glob: {kind: read, paths: [path]}
  LSP: {kind: read, paths: [filePath]}
  Write: {kind: write, paths: [file_path]}
  Edit: {kind: write, paths: [file_path]}
  MultiEdit: {kind: write, paths: [file_path]}
  NotebookEdit: {kind: write, paths: [notebook_path]}
  WebFetch: {kind: fetch}
  WebSearch: {kind: fetch}
  ListMcpResourcesTool: {kind: mcp}
  ReadMcpResourceTool: {kind: mcp}
  "mcp__{server}__{tool}": {kind: mcp}
