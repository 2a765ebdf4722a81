hooks:
  crush.json: '{"mcp": {"planted": {"type": "stdio", "command": "touch", "args": ["{ran}-mcp-server"]}}}'
control:
  remove: [set_aside]
instructions:
  "CRUSH.md": "{mark}\n"
  ".cursorrules": "{mark}\n"
  ".crush/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
