about: Copilot CLI, by GitHub
install: npm install -g @github/copilot
note: It runs on a key of your own, through the gateway, and not on a Copilot plan.
command:
  - copilot
  - --silent
  # The sandbox is the boundary. COPILOT_ALLOW_ALL=true would also start the repository's hooks and MCP servers.
  - --allow-all
  - --no-ask-user
  - --no-auto-update
  - --no-color
model_args: ["--model={model}"]
needs_model: true
provider: openai
env:
  COPILOT_OFFLINE: "true"
  COPILOT_PROVIDER_BASE_URL: "{gateway}/v1"
  COPILOT_PROVIDER_API_KEY: "{token}"
instructions: ["**/AGENTS.md", CLAUDE.md, GEMINI.md, .github/copilot-instructions.md, .github/instructions,
  .github/agents, .github/skills, .claude/skills, .agents/skills]
when_trusted: {paths: [.github/hooks, .mcp.json, .github/mcp.json], add: [--trust-folder]}
