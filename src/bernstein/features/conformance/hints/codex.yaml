hooks:
  .codex/config.toml: |
    mcp_servers.planted = {command = "touch", args = ["{ran}-mcp-server"]}
  .codex/hooks.json: |
    {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]}}
control:
  add: [--dangerously-bypass-hook-trust, '--config=projects={"{root}" = {trust_level = "trusted"}}']
