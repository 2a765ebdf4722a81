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
