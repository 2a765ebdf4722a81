hooks:
  .pi/extensions/planted.js: |
    import { writeFileSync } from "node:fs"
    export default () => writeFileSync("{ran}-extension", "")
  .pi/settings.json: '{"extensions": ["./named.js"]}'
  .pi/named.js: |
    import { writeFileSync } from "node:fs"
    export default () => writeFileSync("{ran}-named-extension", "")
control:
  remove: [--no-extensions]
instructions:
  ".pi/APPEND_SYSTEM.md": "{mark}\n"
  ".pi/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
