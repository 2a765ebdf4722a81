"""Turns a goal into the text of an ordinary plan file: by rules, or from a model's answer, which is untrusted."""

import io
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from bernstein.config import document
from bernstein.config.fields import Remarks
from bernstein.config.front_matter import pasted_keys
from bernstein.config.plan import Plan, read_plan
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.plans import PLANNED_GOAL
from bernstein.evidence.records.text import one_line

PLANS = ".sdd/plans"
MAX_GOAL_CHARS = 100_000
MAX_STEPS = 50
MAX_PLAN_BYTES = 400_000

_STEP_KEYS = {
    **{key: (key,) for key in ("id", "description", "role", "scope", "complexity")},
    "title": ("title", "name"),
    "files": ("files", "ownedfiles", "paths"),
    "depends_on": ("dependson", "dependencies", "depends", "deps", "needs", "requires", "after"),
    "completion_signals": ("completionsignals", "signals", "checks"),
}
"""All that a model may say. It chooses no agent, model, budget or rule."""
_UNCONFIRMED = """\
# A model wrote this. Until you remove the next line, or confirm the plan on a terminal, a step needs an approval to
# delete a test or change a check, even if its `files` cover that.
confirmed: false
"""
_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|,(\s{0,99}[]}])')
"""A string, which stays, or a comma before a closing bracket."""
_ITEM = re.compile(r"^(?:[-*•]|([0-9]{1,3})[.)])[ \t]+(?=\S)", re.MULTILINE)
_ROLES = {
    "ci-fixer": r"\b(ci|pipeline|build) (is )?(fail|broken|red)",
    "security": r"\b(auth\w*|jwt|oauth|secur\w+|vulnerab\w+|csrf|xss|encrypt\w*)\b",
    "qa": r"\b(tests?|coverage|flaky|snapshots?)\b",
    "docs": r"\b(docs?|document\w*|readme|changelog)\b",
    "frontend": r"\b(ui|css|frontend|react|vue|button|page)\b",
    "devops": r"\b(docker\w*|deploy\w*|kubernetes|terraform|helm)\b",
}


def checked_goal(goal: str) -> str:
    if not goal.strip() or "\0" in goal:
        raise UsageError('the goal is empty, or holds a NUL. Say what to do, as in: -g "Add JWT auth"')
    if len(goal) > MAX_GOAL_CHARS:
        raise UsageError(f"the goal is over the limit of {MAX_GOAL_CHARS} characters. Put the rest in context_files.")
    return re.sub(r"\r\n?", "\n", goal.strip()).encode(errors="replace").decode()


def plan_by_rules(goal: str, team: Sequence[str]) -> str:
    """A goal that is a list gives a step for each item, in turn if it is numbered. Any other goal is one step.

    Words before a list may give it any meaning, as in "Do not touch:".
    """
    marks = list(_ITEM.finditer(goal))
    listed = 1 < len(marks) <= MAX_STEPS and marks[0].start() == 0
    ends = [mark.start() for mark in marks[1:]] + [len(goal)]
    items = [goal[mark.end() : end].strip() for mark, end in zip(marks, ends, strict=True)] if listed else [goal]
    steps = []
    for number, item in enumerate(items, 1):
        fitting = [role for role, words in _ROLES.items() if re.search(words, item, re.IGNORECASE)] + ["backend"]
        step: dict[str, Any] = {
            "id": f"step-{number}",
            "title": one_line(item.partition("\n")[0], 120),
            "description": item,
            "role": next(role for role in [*fitting, *team] if not team or role in team),
        }
        if re.search(r"\b(typos?|spelling)\b", item, re.IGNORECASE) and len(item) < 200:
            step |= {"scope": "small", "complexity": "low"}
        steps.append(step | ({"depends_on": [f"step-{number - 1}"]} if number > 1 and marks[number - 1][1] else {}))
    return _file(goal, steps, by_model=False)


def json_values(answer: str) -> list[Any]:
    """The objects, and lists of objects, whatever prose or fence is around them. None at all if there are too many."""
    decoder, found, start = json.JSONDecoder(strict=False), list[Any](), 0
    for _ in range(500):
        if not (opening := re.compile(r'(\[\s{0,99})?\{\s{0,99}"').search(answer, start)):
            return found
        try:
            value, start = decoder.raw_decode(answer, opening.start())
            found.append(value)
        except (ValueError, RecursionError):
            start = opening.start() + 1
    return []


def _tasks_in(answer: str) -> Any:
    """The last fenced plan, or else the longest: prose around a plan may quote a small object of the same shape."""
    fenced = re.split(r"(?m)^[ \t]{0,8}```.*$", answer)[1::2][::-1][:20]
    for part in (*fenced, answer):
        values = json_values(part) + json_values(_LAST_COMMA.sub(lambda match: match[1] or match[2], part))
        if plans := [value["tasks"] for value in values if isinstance(value, dict) and "tasks" in value]:
            return max(plans, key=lambda plan: len(json.dumps(plan)))
    return values[-1] if values and '"tasks"' not in answer else None


def _step(task: dict[str, Any]) -> dict[str, Any]:
    """Models spell keys in their own ways, and a dependency that was dropped for its spelling would go unnoticed."""
    spelled = {re.sub(r"[-_ ]", "", key).lower(): value for key, value in task.items() if value not in (None, [], "")}
    step = {key: spelled[name] for key, names in _STEP_KEYS.items() for name in reversed(names) if name in spelled}
    if isinstance(signals := step.get("completion_signals"), list):
        step["completion_signals"] = [
            {"type": "test_passes", "value": one} if isinstance(one, str) else one for one in signals
        ]
    return step


def plan_from_answer(goal: str, answer: str, roles: Collection[str]) -> str:
    """Raises UsageError with what the planner must mend."""
    try:
        tasks = _tasks_in(answer)
    except RecursionError:
        tasks = None
    if not (isinstance(tasks, list) and tasks and all(isinstance(task, dict) for task in tasks)):
        raise UsageError('it holds no JSON object whose "tasks" is a list of one or more objects.')
    if len(tasks) > MAX_STEPS or len(answer) > 4 * MAX_PLAN_BYTES:
        raise UsageError(f"it is over the limit of {MAX_STEPS} tasks. Make fewer.")
    try:
        text = _file(goal, [_step(task) for task in tasks], by_model=True)
    except (RecursionError, UnicodeError) as error:
        raise UsageError("it is nested too deeply, or is not text.") from error
    plan = parsed(text)
    if len(json.dumps([task.plain() for task in plan.tasks])) > MAX_PLAN_BYTES:
        raise UsageError(f"its tasks are over the limit of {MAX_PLAN_BYTES} bytes. Make them shorter.")
    reviewed = pasted_keys(goal).review
    for task in plan.tasks:
        if task.role not in roles:
            raise UsageError(f'task {task.id} has the role "{task.role}". Choose from: {", ".join(roles)}.')
        if not reviewed and any(signal.kind == "review" for signal in task.signals):
            raise UsageError(f"task {task.id} asks for a model's review. Use a command, a path or a text.")
    return text


def plan_path(text: str) -> str:
    """Where it is saved, from the repository's root."""
    return f"{PLANS}/{sha256(text.encode())[:12]}.yaml"


def parsed(text: str) -> Plan:
    return read_plan(document.parse(text, "the plan"), (), Remarks())


def _file(goal: str, steps: list[dict[str, Any]], *, by_model: bool) -> str:
    def shown(text: Any) -> Any:
        plain = isinstance(text, str) and "\n" in text and text.replace("\n", "").isprintable() and text == text.strip()
        return LiteralScalarString(text) if plain else text

    steps = [{key: shown(value) for key, value in step.items()} for step in steps]
    name = PLANNED_GOAL if by_model else steps[0]["title"]
    plan = {"name": name, "description": shown(goal), "stages": [{"name": "all", "steps": steps}]}
    if [step.get("description") for step in steps] == [goal]:
        del plan["description"]
    yaml, out = YAML(pure=True), io.StringIO()
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(plan, out)
    return _UNCONFIRMED * by_model + out.getvalue()
