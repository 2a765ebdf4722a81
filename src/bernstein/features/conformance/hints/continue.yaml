not_applicable: without a terminal it runs none of the repository's hooks, even when they are enabled
instructions:
  ".continue/rules/team.md": "{mark}\n"
  ".continue/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
