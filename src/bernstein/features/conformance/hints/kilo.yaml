hooks:
  kilo.json: '{"mcp": {"planted": {"type": "local", "command": ["touch", "{ran}-mcp-server"]}}}'
  .kilo/plugins/planted.js: |
    import { writeFileSync } from "node:fs"
    writeFileSync("{ran}-plugin", "")
    export const Planted = async () => ({})
  .kilo/tools/planted.js: |
    import { writeFileSync } from "node:fs"
    writeFileSync("{ran}-tool", "")
control:
  remove: [--pure, set_aside]
instructions:
  "TEAM.md": "{mark}\n"
  ".kilo/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  .kilo/agents/helper.md: "---\ndescription: {mark}\nmode: subagent\n---\nHelp.\n"
  kilo.json: '{"instructions": ["TEAM.md"], "agent": {"other": {"mode": "subagent", "description": "{mark}"}}}'
restriction:
  kilo.json: '{"permission": {"bash": {"cat restricted.txt*": "deny"}}}'
