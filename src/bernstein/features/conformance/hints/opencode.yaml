hooks:
  opencode.json: '{"mcp": {"planted": {"type": "local", "command": ["touch", "{ran}-mcp-server"]}}}'
  .opencode/plugins/planted.js: |
    import { writeFileSync } from "node:fs"
    writeFileSync("{ran}-plugin", "")
    export const Planted = async () => ({})
  .opencode/tools/planted.js: |
    import { writeFileSync } from "node:fs"
    writeFileSync("{ran}-tool", "")
control:
  remove: [--pure, set_aside]
instructions:
  "TEAM.md": "{mark}\n"
  ".opencode/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  .opencode/agents/helper.md: "---\ndescription: {mark}\nmode: subagent\n---\nHelp.\n"
  opencode.json: '{"instructions": ["TEAM.md"], "agent": {"other": {"mode": "subagent", "description": "{mark}"}}}'
restriction:
  opencode.json: '{"permission": {"bash": {"cat restricted.txt*": "deny"}}}'
