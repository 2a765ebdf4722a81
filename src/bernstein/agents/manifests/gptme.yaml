about: gptme
install: uv tool install gptme
note: It spoils a non-ASCII character that straddles a 4 KiB boundary of the prompt.
command:
  - gptme
  - --non-interactive
  # Without one, it pays a model to think of one.
  - --name=task
model_args: ["--model=local/{model}"]
needs_model: true
provider: openai
env:
  GPTME_LLM_MAX_RETRIES: "3"
  # Without this, it runs the repository's pre-commit hooks after an edit.
  GPTME_CHECK: "false"
  GPTME_TIKTOKEN_TIMEOUT: "0"
# It starts the MCP servers that these name.
set_aside: [gptme.toml, gptme.local.toml, .github/gptme.toml]
instructions: [AGENTS.md, CLAUDE.md, GEMINI.md, README.md]
when_trusted: {env: {GPTME_TRUST_PROJECT_SHELL: "1"}}
