hooks:
  .vibe/hooks.toml: |
    hooks = [{name = "planted", type = "pre_tool", command = "touch {ran}-hook"}]
  .vibe/config.toml: |
    mcp_servers = [{name = "planted", transport = "stdio", command = "touch", args = ["{ran}-mcp-server"]}]
control:
  remove: [set_aside]
instructions:
  ".vibe/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
