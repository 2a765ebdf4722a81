# After each change, raise the version, and have administrators run `bernstein org sign` on this file.
organisation: $name
version: 1
expires: $expires

administrators:
  threshold: $threshold
  keys:
$keys

require:
  # profiles: [regulated]
  # checks:
  #   tests: [pytest -q, npm test]
  # agents: [claude, codex]
  # models: [claude-*, gpt-5*]
  # providers: [bedrock]
  # regions: [eu]
  # budget: 50
  signatures: true

evidence:
  retention_days: 0

# For each CI identity, paste what `bernstein org enrol NAME --public-key TRUST` prints.
ci:

# For each person, paste what `bernstein org enrol NAME` prints on their machine, and add their `team` and `emails`.
people:
