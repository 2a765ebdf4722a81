about: Devin CLI, by Cognition
command: [devin, --permission-mode=bypass, --respect-workspace-trust, "false", "--prompt-file={prompt_file}"]
model_args: ["--model={model}"]
prompt_args: [--print]
home_files:
  .local/share/devin/credentials.toml: |
    windsurf_api_key = "{key}"
    api_server_url = "https://server.codeium.com"
    devin_api_url = "https://api.devin.ai"
    devin_webapp_host = "app.devin.ai"
own_key:
  # It sends the key in the body of its requests.
  inside: true
  variables: [WINDSURF_API_KEY]
  hosts: [server.codeium.com, api.devin.ai]
install: curl -fsSL https://cli.devin.ai/install.sh | bash
note: The key is the windsurf_api_key that `devin auth login` saves in ~/.local/share/devin/credentials.toml.
