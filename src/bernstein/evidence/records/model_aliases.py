"""The short names of models, such as `sonnet`, which an agent resolves by itself."""

ALIASES = {
    "haiku": "claude-haiku-4-5",
    "sonnet": "claude-sonnet-4-6",
    "opus": "claude-opus-4-8",
    "fable": "claude-fable-5",
    "flash-lite": "gemini-3.5-flash-lite",
    "flash": "gemini-3.8-flash",
    "pro": "gemini-3.1-pro-preview",
}
"""A typical model for each short name. It identifies the vendor and is used for estimates, but never for billing."""
