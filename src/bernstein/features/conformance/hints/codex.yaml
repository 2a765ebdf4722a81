hooks:
  .codex/config.toml: |
    mcp_servers.planted = {command = "touch", args = ["{ran}-mcp-server"]}
  .codex/hooks.json: |
    {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]}}
control:
  add: [--dangerously-bypass-hook-trust, '--config=projects={"{root}" = {trust_level = "trusted"}}']
instructions:
  ".codex/skills/{name}/SKILL.md": "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
  .codex/config.toml: 'developer_instructions = "{mark}"'
  .codex/agents/helper.toml: |
    name = "helper"
    description = "{mark}"
    developer_instructions = "Help."
restriction:
  .codex/rules/team.rules: 'prefix_rule(pattern=["cat", "restricted.txt"], decision="forbidden")'
# Only its own provider takes the organisation and the project from variables.
plain:
  add: ['--config=projects={"{root}" = {trust_level = "trusted"}}']
  home_files:
    .codex/config.toml: |
      openai_base_url = "{gateway}/v1"
      check_for_update_on_startup = false
      features.enable_request_compression = false
  env: {CODEX_API_KEY: "{token}"}
