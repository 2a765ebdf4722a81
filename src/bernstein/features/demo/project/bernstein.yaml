cli: scripted-agent
agents:
  scripted-agent:
    command: [python3, agent.py]
    provider: openai
prices:
  scripted-model: {input: 3, output: 15}
max_retries: 1
quality_gates:
  tests: true
  test_command: python3 -m unittest -q
