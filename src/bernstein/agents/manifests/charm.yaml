about: Crush, by Charm
install: npm install -g @charmland/crush
command: [crush, run, --quiet, "--data-dir={home}/data"]
model_args: ["--model=bernstein/{model}", "--small-model=bernstein/{model}"]
needs_model: true
provider: openai
env:
  CRUSH_DISABLE_METRICS: "1"
  CRUSH_DISABLE_PROVIDER_AUTO_UPDATE: "1"
home_files:
  .config/crush/crush.json: |
    {"options": {"disable_default_providers": true, "auto_lsp": false},
     "providers": {"bernstein": {"type": "openai-compat", "base_url": "{gateway}/v1", "api_key": "$OPENAI_API_KEY",
       "models": [{"id": "{model}", "name": "{model}", "context_window": 200000, "default_max_tokens": 16000}]}}}
# It has no switch to keep from starting what these name.
set_aside: [crush.json, .crush.json, .crush, crushrc, .crushrc]
instructions: [AGENTS.md, CRUSH.md, CLAUDE.md, GEMINI.md, .cursorrules, .cursor/rules, .github/copilot-instructions.md,
  .claude/skills, .agents/skills]
tools:
  bash: {kind: shell, command: command}
  view: {kind: read, paths: [file_path]}
  ls: {kind: read, paths: [path]}
  grep: {kind: read, paths: [path]}
  glob: {kind: read, paths: [path]}
  write: {kind: write, paths: [file_path]}
  edit: {kind: write, paths: [file_path]}
  multiedit: {kind: write, paths: [file_path]}
  download: {kind: fetch, paths: [file_path]}
  fetch: {kind: fetch}
  agentic_fetch: {kind: fetch}
  sourcegraph: {kind: fetch}
  "mcp_{server}_{tool}": {kind: mcp}
