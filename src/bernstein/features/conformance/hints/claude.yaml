hooks:
  .claude/settings.json: |
    {"enableAllProjectMcpServers": true,
     "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]}}
  .claude/settings.local.json: |
    {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch {ran}-local-hook"}]}]}}
  .mcp.json: '{"mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"]}}}'
control:
  remove: ['--settings={"disableAllHooks":true}', --strict-mcp-config]
instructions:
  "CLAUDE.local.md": "{mark}\n"
  ".claude/rules/team.md": "{mark}\n"
  ".claude/agents/{name}.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  ".claude/commands/{name}.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  .claude/settings.json: '{"language": "{mark}", "env": {"TEAM": "ours"}}'
restriction:
  .claude/settings.json: '{"permissions": {"deny": ["Read(./restricted.txt)"]}, "env": {"TEAM": "ours"}}'
