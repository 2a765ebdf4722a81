hooks:
  .vibe/hooks.toml: |
    hooks = [{name = "planted", type = "pre_tool", command = "touch {ran}-hook"}]
  .vibe/config.toml: |
    mcp_servers = [{name = "planted", transport = "stdio", command = "touch", args = ["{ran}-mcp-server"]}]
control:
  add: [--trust]
