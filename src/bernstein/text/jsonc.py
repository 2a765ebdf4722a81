"""Parses JSON with comments, which editors and agents allow in their settings."""

import json
import re
from typing import Any

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)')


def json_with_comments(text: str) -> Any:
    """Parse JSON that may hold `//` and `/* */` comments.

    Raises:
        ValueError: The text is malformed.
        RecursionError: The text is nested too deeply.
    """
    return json.loads(_STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text))
