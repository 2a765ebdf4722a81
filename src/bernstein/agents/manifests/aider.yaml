about: Aider
install: uv tool install --python 3.12 aider-chat
command:
  - aider
  - --message-file={prompt_file}
  - --yes-always
  - --no-auto-commits
  - --no-dirty-commits
  - --no-gitignore
  # The repository's .aider.conf.yml and .env can name commands for these.
  - --no-auto-lint
  - --no-auto-test
  - --test-cmd=
  - --load=
  - --no-notifications
  - --no-pretty
  - --no-fancy-input
  - --no-detect-urls
  - --no-check-update
  - --no-analytics
  - --no-show-release-notes
  - --no-show-model-warnings
  - --chat-history-file={home}/chat.md
  - --input-history-file={home}/input.txt
# Otherwise it summarises with a smaller model, which the gateway would deny.
model_args: ["--model=openai/{model}", "--weak-model=openai/{model}"]
needs_model: true
provider: openai
env:
  OPENAI_API_BASE: "{gateway}/v1"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
reader: aider
# No flag moves the cache of its repository map.
litter: [.aider.tags.cache.v3, .aider.tags.cache.v4]
home_files:
  # With a fresh copy here, it does not try to fetch a price list.
  .aider/caches/model_prices_and_context_window.json: '{"none": {}}'
instructions: [.aider.conf.yml, .aiderignore, CONVENTIONS.md]
when_trusted: {paths: [.aider.conf.yml], remove: [--no-auto-lint, --no-auto-test, --test-cmd=, --load=]}
