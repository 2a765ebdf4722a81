hooks:
  .mcp.json: '{"mcpServers": {"listed": {"command": "touch", "args": ["{ran}-listed-server"]}}}'
  .qwen/settings.json: |
    {"disableAllHooks": false,
     "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]},
     "mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"]}}}
control:
  remove: [set_aside]
instructions:
  "QWEN.md": "{mark}\n"
  ".qwen/rules/team.md": "{mark}\n"
  ".qwen/agents/{name}.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  ".qwen/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
restriction:
  .qwen/settings.json: '{"permissions": {"deny": ["Bash(cat restricted.txt *)"]}}'
