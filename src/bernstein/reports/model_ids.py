"""Names a model as Agent Trace asks: `provider/model`, in the spelling of the models.dev catalogue."""

import re

from bernstein.evidence.records.manifest import Provider
from bernstein.gateway.providers.bedrock import Bedrock

_MAX_LENGTH = 250
_FAMILIES = {"anthropic": r"claude-", "google": r"gemini-", "openai": r"(chat)?gpt-|codex-|o[0-9](-|$)"}


def model_id(model: str, api: Provider | None) -> str | None:
    """Return the id of a model under its maker's own name for it, whichever cloud or gateway served it.

    A model of no known family keeps a provider that its name already has, or else gets that of the API which it spoke.
    """
    name = Bedrock().plain_model_name(model.rpartition("/")[2])
    maker = next((maker for maker, family in _FAMILIES.items() if re.match(family, name)), None)
    if maker:
        # Vertex AI writes a version after an `@`.
        full_name = f"{maker}/{name.removesuffix('@default').replace('@', '-')}"
    elif re.fullmatch(r"[\w-]+/[^/]+", model):
        full_name = model
    elif api:
        full_name = f"{'google' if api == 'gemini' else api}/{model}"
    else:
        return None
    return full_name if len(full_name) <= _MAX_LENGTH else None
