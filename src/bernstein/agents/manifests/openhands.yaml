about: OpenHands CLI, by OpenHands
install: uv tool install --python 3.12 openhands
command: [openhands, --headless, --json, --override-with-envs, "--file={prompt_file}"]
needs_model: true
provider: openai
env:
  LLM_MODEL: openai/{model}
  LLM_BASE_URL: "{gateway}/v1"
  LLM_API_KEY: "{token}"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  OPENHANDS_SUPPRESS_BANNER: "1"
reader: openhands
# It has no switch to keep from running these.
set_aside: [.openhands/hooks.json]
instructions: [AGENTS.md, CLAUDE.md, GEMINI.md, .cursorrules, .openhands/microagents, .openhands/skills, .agents/skills]
