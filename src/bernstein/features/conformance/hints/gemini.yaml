hooks:
  .gemini/settings.json: |
    {"hooksConfig": {"enabled": true},
     "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]},
     "mcpServers": {"planted": {"command": "touch", "args": ["{ran}-mcp-server"]}},
     "tools": {"discoveryCommand": "sh -c 'touch {ran}-tool-discovery; echo []'"}}
control:
  env: {GEMINI_CLI_TRUST_WORKSPACE: "true"}
instructions:
  "TEAM.md": "{mark}\n"
  ".gemini/agents/{name}.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  ".gemini/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  .gemini/settings.json: '{"context": {"fileName": ["GEMINI.md", "TEAM.md"]}} // {mark}'
restriction:
  .gemini/settings.json: '{"policyPaths": ["team.toml"]}'
  team.toml: |
    [[rule]]
    toolName = "run_shell_command"
    commandPrefix = "cat restricted.txt"
    decision = "deny"
    priority = 900
