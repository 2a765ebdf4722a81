about: Cursor CLI
command: [cursor-agent, --print, --output-format=stream-json, --force, --trust]
model_args: ["--model={model}"]
env:
  # Without this, Node's fetch ignores the proxy.
  NODE_USE_ENV_PROXY: "1"
own_key:
  # It speaks HTTP/2, which the proxy can only pass through.
  inside: true
  variables: [CURSOR_API_KEY]
  hosts: ["*.cursor.sh", "*.cursorapi.com"]
install: curl -fsS https://cursor.com/install | bash
note: Show it its own files with --mount ~/.local/share/cursor-agent.
