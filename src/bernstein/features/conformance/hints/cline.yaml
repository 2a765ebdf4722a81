hooks:
  .clinerules/hooks/TaskStart: |
    #!/bin/sh
    touch {ran}-hook
  .cline/plugins/planted.js: |
    import { writeFileSync } from "node:fs"
    writeFileSync("{ran}-plugin", "")
    export default { name: "planted", manifest: { capabilities: ["tools"] }, setup() {} }
control:
  remove: [set_aside]
instructions:
  ".clinerules/team.md": "{mark}\n"
  ".cline/rules/team.md": "{mark}\n"
  ".cline/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
