about: Pi, by Mario Zechner
install: npm install -g @mariozechner/pi-coding-agent
command:
  - pi
  - --print
  - --offline
  - --no-session
  # Without this, the repository's own extensions start unasked.
  - --no-extensions
  - --provider
  - bernstein
model_args: [--model, "{model}"]
needs_model: true
provider: openai
home_files:
  .pi/agent/models.json: |
    {"providers": {"bernstein": {"api": "openai-completions", "baseUrl": "{gateway}/v1", "apiKey": "OPENAI_API_KEY",
      "models": [{"id": "{model}"}]}}}
instructions: [AGENTS.md, CLAUDE.md, .pi/SYSTEM.md, .pi/APPEND_SYSTEM.md, .pi/prompts, .pi/skills, .agents/skills]
when_trusted: {paths: [.pi/extensions, .pi/settings.json], remove: [--no-extensions]}
tools:
  bash: {kind: shell, command: command}
  read: {kind: read, paths: [path]}
  write: {kind: write, paths: [path]}
  edit: {kind: write, paths: [path]}
