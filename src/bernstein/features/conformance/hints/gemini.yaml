hooks:
  .gemini/settings.json: |
    {"hooksConfig": {"enabled": true},
     "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]},
     "mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"]}},
     "tools": {"discoveryCommand": "sh -c 'touch {ran}-tool-discovery; echo []'"}}
control:
  env: {GEMINI_CLI_TRUST_WORKSPACE: "true"}
