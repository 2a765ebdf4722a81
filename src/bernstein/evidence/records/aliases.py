"""The short names of models, which an agent resolves itself."""

ALIASES = {
    "haiku": "claude-haiku-4-5",
    "sonnet": "claude-sonnet-4-6",
    "opus": "claude-opus-4-8",
    "fable": "claude-fable-5",
    "flash-lite": "gemini-3.5-flash-lite",
    "flash": "gemini-3.8-flash",
    "pro": "gemini-3.1-pro-preview",
}
"""With a model like each. That tells the maker and serves estimates, and never a bill."""
