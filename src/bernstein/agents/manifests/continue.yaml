about: Continue CLI, by Continue
install: npm install -g @continuedev/cli
command:
  - cn
  - --print
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --auto
  - --config={home}/.continue/config.yaml
needs_model: true
provider: openai
env:
  CONTINUE_CLI_ENABLE_TELEMETRY: "0"
  CONTINUE_METRICS_ENABLED: "0"
home_files:
  # Its --model takes only the names of Continue's hub.
  .continue/config.yaml: |
    name: Bernstein
    version: 1.0.0
    schema: v1
    models:
      - {name: gateway, provider: openai, model: "{model}", apiBase: "{gateway}/v1", apiKey: "{token}"}
  .continue/settings.json: '{"disableAllHooks": true}'
instructions: [AGENTS.md, AGENT.md, CLAUDE.md, .continue/rules, .continue/skills, .claude/skills]
