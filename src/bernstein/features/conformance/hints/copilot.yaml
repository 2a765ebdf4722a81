hooks:
  .github/hooks/planted.json: |
    {"version": 1, "hooks": {"sessionStart": [{"type": "command", "bash": "touch {ran}-hook"}]}}
  .mcp.json: '{"mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"], "tools": ["*"]}}}'
control:
  add: [--trust-folder]
