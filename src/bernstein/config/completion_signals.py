"""Reads a step's completion signals."""

from bernstein.config.document import Node
from bernstein.config.fields import Fields, Remarks, option, path
from bernstein.evidence.records.spec import Check

SIGNAL_TYPES = ("path_exists", "glob_exists", "test_passes", "command", "file_contains", "llm_review", "llm_judge")


def review_check(number: int, question: str = "") -> Check:
    return Check(name=f"signal-{number}", kind="review", target=question or "The change does what the task asks.")


def read_signals(fields: Fields, *names: str, review: bool = False) -> tuple[Check, ...]:
    """Read the signals, and add a review if `require_review` or the argument `review` asks for one."""
    signals = [read_signal(item, number, fields.remarks) for number, item in enumerate(fields.items(*names), 1)]
    unreviewed = (fields.flag("require_review") or review) and all(signal.kind != "review" for signal in signals)
    return (*signals, review_check(len(signals) + 1)) if unreviewed else tuple(signals)


def read_signal(node: Node, number: int, remarks: Remarks) -> Check:
    fields = Fields(node, "a completion signal", remarks)
    type_node = fields.take("type")
    if type_node is None:
        raise fields.missing("type", "`type: test_passes` or `type: path_exists`")
    kind = option(type_node, "signal type", SIGNAL_TYPES)
    given = {key: fields.text(key) for key in ("value", "path", "command", "run", "contains")}
    fields.finish()
    name, contains = f"signal-{number}", given.pop("contains")
    values = [value for value in given.values() if value]
    if kind.startswith("llm_"):
        return review_check(number, " ".join([*values, *filter(None, [contains])]))
    if not values:
        raise node.error(f"this {kind} signal says nothing to check. Add `value:`.")
    if kind == "file_contains":
        if given["command"] or given["run"] or (given["path"] and given["value"] and contains):
            raise node.error("a file_contains signal checks one file for one text, and this has several. Split it.")
        return _file_contains(node, name, given["path"], given["value"], contains)
    if len(set(values)) > 1 or contains:
        raise node.error(f"a {kind} signal checks one value, and this has several. Make a signal for each.")
    if kind in ("test_passes", "command"):
        return Check(name=name, kind="tests" if kind == "test_passes" else "command", target=values[0])
    return Check(
        name=name, kind="path_exists" if kind == "path_exists" else "glob_exists", target=path(node, values[0])
    )


def _file_contains(node: Node, name: str, file: str | None, value: str | None, contains: str | None) -> Check:
    if file and (contains or value):
        contains = contains or value
    elif contains:
        file = value
    else:
        file, _, contains = (value or file or "").partition(" :: ")
        contains = contains.strip()
    if not file or not contains:
        raise node.error('file_contains needs a file and a text. Write `value: "PATH :: TEXT"`, or path and contains.')
    return Check(name=name, kind="file_contains", target=path(node, file), text=contains)
