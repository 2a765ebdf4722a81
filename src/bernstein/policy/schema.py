"""The names and types of each action's facts, as `schema.cedarschema` declares them."""

import re

Declared = dict[str, dict[str, str]]
"""The type of each fact (Bool, Long, String or Set), by action and then by fact."""


def declared_facts(schema: str) -> Declared:
    """Return the facts that the schema declares for each action.

    Cedar validates a schema but cannot list its contents. Regular expressions are enough here, because our schema keeps
    to one plain form.
    """
    declared: Declared = {}
    for block in re.sub(r"//.*", "", schema).split(";"):
        head, _, rest = block.partition("appliesTo")
        if head.split()[:1] == ["action"]:
            facts = dict(re.findall(r"\b(\w{1,99}): (Bool|Long|String|Set)\b", rest))
            declared |= dict.fromkeys(re.findall(r"\w+", head)[1:], facts)
    return declared
