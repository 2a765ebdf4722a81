"""The model providers' protocols.

`protocol` defines what the gateway needs from a provider, and `anthropic`, `openai` and `gemini` each supply it. To add
a provider, write such a module, list it in `registry`, and add its name to `Provider` in `evidence.records.manifest`.
"""
