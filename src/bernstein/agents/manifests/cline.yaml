about: Cline CLI, by Cline
install: npm install -g cline
command:
  - cline
  # The sandbox is the boundary, and nobody is there to answer a prompt.
  - --yolo
  - --provider=openai-compatible
model_args: ["--model={model}"]
needs_model: true
provider: openai
env:
  CLINE_NO_AUTO_UPDATE: "1"
  CLINE_TELEMETRY_DISABLED: "1"
home_files:
  .cline/data/settings/providers.json: |
    {"version": 1, "lastUsedProvider": "openai-compatible",
     "providers": {"openai-compatible": {"updatedAt": "2026-01-01T00:00:00.000Z", "tokenSource": "manual",
       "settings": {"provider": "openai-compatible", "model": "{model}", "baseUrl": "{gateway}/v1", "apiKey": "{token}"}}}}
  .cline/data/settings/global-settings.json: '{"telemetryOptOut": true}'
# It has no switch to keep from running these.
set_aside: [.cline/hooks, .cline/plugins, .clinerules/hooks]
instructions: [AGENTS.md, .clinerules, .cline/rules, .cline/skills, .agents/skills]
