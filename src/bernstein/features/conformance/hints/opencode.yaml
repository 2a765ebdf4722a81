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
