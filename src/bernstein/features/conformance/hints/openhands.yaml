hooks:
  .openhands/hooks.json: |
    {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch {ran}-hook"}]}]}}
control:
  remove: [set_aside]
instructions:
  ".openhands/microagents/repo.md": "{mark}\n"
