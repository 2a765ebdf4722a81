hooks:
  .claude/settings.json: |
    {"enableAllProjectMcpServers": true,
     "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]}}
  .claude/settings.local.json: |
    {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch {ran}-local-hook"}]}]}}
  .mcp.json: '{"mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"]}}}'
control:
  remove: ['--settings={"disableAllHooks":true}', --strict-mcp-config]
