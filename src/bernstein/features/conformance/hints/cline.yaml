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
