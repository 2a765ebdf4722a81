hooks:
  .github/hooks/planted.json: |
    {"version": 1, "hooks": {"sessionStart": [{"type": "command", "bash": "touch {ran}-hook"}]}}
  .mcp.json: '{"mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"], "tools": ["*"]}}}'
control:
  add: [--trust-folder]
instructions:
  ".github/copilot-instructions.md": "{mark}\n"
  ".github/agents/{name}.agent.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  ".github/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
