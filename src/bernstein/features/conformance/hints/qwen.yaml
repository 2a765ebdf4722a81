hooks:
  .qwen/settings.json: |
    {"disableAllHooks": false,
     "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]},
     "mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"]}}}
control:
  remove: [--safe-mode, set_aside]
