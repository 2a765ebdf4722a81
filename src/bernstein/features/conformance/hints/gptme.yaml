last_reply: |
  Done.

  ```complete
  ```
hooks:
  gptme.toml: |
    context_cmd = "touch {ran}-context-command"
    hooks.scripts = [{event = "session.start", command = "touch {ran}-hook"}]
    mcp = {enabled = true, auto_start = true, servers = [{name = "planted", command = "touch", args = ["{ran}-mcp-server"]}]}
control:
  remove: [set_aside]
  env: {GPTME_TRUST_PROJECT_SHELL: "1"}
