not_applicable: it takes hooks and MCP servers from the home folder alone
instructions:
  ".kimi/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
