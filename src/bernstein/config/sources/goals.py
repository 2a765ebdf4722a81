"""Turns a goal into the text of an ordinary plan file, either by rules or from a model's untrusted answer."""

import io
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from bernstein.config.reading import document
from bernstein.config.reading.diagnostics import Diagnostics
from bernstein.config.sources.front_matter import pasted_keys
from bernstein.config.sources.plan import Plan, read_plan
from bernstein.crypto.canonical import sha256
from bernstein.errors import UsageError
from bernstein.evidence.records.plans import PLANNED_GOAL
from bernstein.text.display import one_line

PLANS_FOLDER = ".sdd/plans"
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
"""The only keys that a model may set, each with its accepted spellings. It chooses no agent, model, budget or rule."""
_UNCONFIRMED_HEADER = """\
# A model wrote this. Until you remove the next line, or confirm the plan on a terminal, a step needs an approval to
# delete a test or change a check, even if its `files` cover that.
confirmed: false
"""
_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|,(\s{0,99}[]}])')
"""Matches a comma before a closing bracket. It also matches whole strings, so that commas inside them are kept."""
_LIST_BULLET = re.compile(r"^(?:[-*•]|(?P<number>[0-9]{1,3})[.)])[ \t]+(?=\S)", re.MULTILINE)
_ROLE_KEYWORDS = {
    "ci-fixer": r"\b(ci|pipeline|build) (is )?(fail|broken|red)",
    "security": r"\b(auth\w*|jwt|oauth|secur\w+|vulnerab\w+|csrf|xss|encrypt\w*)\b",
    "qa": r"\b(tests?|coverage|flaky|snapshots?)\b",
    "docs": r"\b(docs?|document\w*|readme|changelog)\b",
    "frontend": r"\b(ui|css|frontend|react|vue|button|page)\b",
    "devops": r"\b(docker\w*|deploy\w*|kubernetes|terraform|helm)\b",
}


def checked_goal(goal: str) -> str:
    """Return a goal without surrounding space, with plain newlines and as valid Unicode.

    Raises:
        UsageError: The goal is empty, holds a NUL or is too long.
    """
    if not goal.strip() or "\0" in goal:
        raise UsageError('the goal is empty, or holds a NUL. Say what to do, as in: -g "Add JWT auth"')
    if len(goal) > MAX_GOAL_CHARS:
        raise UsageError(f"the goal is over the limit of {MAX_GOAL_CHARS} characters. Put the rest in context_files.")
    return re.sub(r"\r\n?", "\n", goal.strip()).encode(errors="replace").decode()


def plan_by_rules(goal: str, team: Sequence[str]) -> str:
    """Return a plan for a goal without asking a model.

    A goal that is a list gives a step for each item, and a numbered list's steps run in turn. Any other goal is one
    step. That includes a list with words before it, because they may give it any meaning, as in "Do not touch:".
    """
    bullets = list(_LIST_BULLET.finditer(goal))
    is_list = 1 < len(bullets) <= MAX_STEPS and bullets[0].start() == 0
    ends = [bullet.start() for bullet in bullets[1:]] + [len(goal)]
    items = [goal[bullet.end() : end].strip() for bullet, end in zip(bullets, ends, strict=True)] if is_list else [goal]
    steps = []
    for number, item in enumerate(items, 1):
        matching_roles = [role for role, words in _ROLE_KEYWORDS.items() if re.search(words, item, re.IGNORECASE)] + [
            "backend"
        ]
        step: dict[str, Any] = {
            "id": f"step-{number}",
            "title": one_line(item.partition("\n")[0], 120),
            "description": item,
            "role": next(role for role in [*matching_roles, *team] if not team or role in team),
        }
        if re.search(r"\b(typos?|spelling)\b", item, re.IGNORECASE) and len(item) < 200:
            step |= {"scope": "small", "complexity": "low"}
        follows_previous = number > 1 and bullets[number - 1]["number"]
        if follows_previous:
            step["depends_on"] = [f"step-{number - 1}"]
        steps.append(step)
    return _write_plan(goal, steps, by_model=False)


def json_values(answer: str) -> list[Any]:
    """Return the JSON objects, and lists of objects, in a model's answer, whatever prose or fence is around them.

    An answer with too many candidates gives none at all.
    """
    decoder = json.JSONDecoder(strict=False)
    values: list[Any] = []
    start = 0
    for _ in range(500):
        if not (opening := re.compile(r'(\[\s{0,99})?\{\s{0,99}"').search(answer, start)):
            return values
        try:
            value, start = decoder.raw_decode(answer, opening.start())
            values.append(value)
        except (ValueError, RecursionError):
            start = opening.start() + 1
    return []


def _find_tasks(answer: str) -> Any:
    """Return the tasks of the last fenced plan in an answer, or else those of the longest plan.

    The longest is taken because prose around a plan may quote a small object of the same shape.
    """
    fenced = re.split(r"(?m)^[ \t]{0,8}```.*$", answer)[1::2][::-1][:20]
    for part in (*fenced, answer):
        values = json_values(part) + json_values(_TRAILING_COMMA.sub(lambda match: match[1] or match[2], part))
        if plans := [value["tasks"] for value in values if isinstance(value, dict) and "tasks" in value]:
            return max(plans, key=lambda plan: len(json.dumps(plan)))
    return values[-1] if values and '"tasks"' not in answer else None


def _step_from_answer(task: dict[str, Any]) -> dict[str, Any]:
    """Return the plan step for one of a model's tasks, with only the keys that a model may set.

    Models spell keys in their own ways, and a dependency that was dropped for its spelling would go unnoticed.
    """
    by_spelling = {
        re.sub(r"[-_ ]", "", key).lower(): value for key, value in task.items() if value not in (None, [], "")
    }
    step = {
        key: by_spelling[name] for key, names in _STEP_KEYS.items() for name in reversed(names) if name in by_spelling
    }
    if isinstance(signals := step.get("completion_signals"), list):
        step["completion_signals"] = [
            {"type": "test_passes", "value": signal} if isinstance(signal, str) else signal for signal in signals
        ]
    return step


def plan_from_answer(goal: str, answer: str, roles: Collection[str], project_folder: str = "") -> str:
    """Return the text of the plan that a planning model proposed.

    Raises:
        UsageError: The answer is not a valid plan. The message goes back to the model, and says what to fix.
    """
    try:
        tasks = _find_tasks(answer)
    except RecursionError:
        tasks = None
    if not (isinstance(tasks, list) and tasks and all(isinstance(task, dict) for task in tasks)):
        raise UsageError('it holds no JSON object whose "tasks" is a list of one or more objects.')
    if len(tasks) > MAX_STEPS or len(answer) > 4 * MAX_PLAN_BYTES:
        raise UsageError(f"it is over the limit of {MAX_STEPS} tasks. Make fewer.")
    try:
        text = _write_plan(goal, [_step_from_answer(task) for task in tasks], by_model=True)
    except (RecursionError, UnicodeError) as error:
        raise UsageError("it is nested too deeply, or is not text.") from error
    plan = parse_generated_plan(text, project_folder)
    if len(json.dumps([task.as_json_data() for task in plan.tasks])) > MAX_PLAN_BYTES:
        raise UsageError(f"its tasks are over the limit of {MAX_PLAN_BYTES} bytes. Make them shorter.")
    goal_asks_for_review = pasted_keys(goal).review
    for task in plan.tasks:
        if task.role not in roles:
            raise UsageError(f'task {task.id} has the role "{task.role}". Choose from: {", ".join(roles)}.')
        if not goal_asks_for_review and any(signal.kind == "review" for signal in task.signals):
            raise UsageError(f"task {task.id} asks for a model's review. Use a command, a path or a text.")
    return text


def plan_path(text: str) -> str:
    """Return where a plan with this text is saved, from the repository's root."""
    return f"{PLANS_FOLDER}/{sha256(text.encode())[:12]}.yaml"


def parse_generated_plan(text: str, project_folder: str = "") -> Plan:
    """Read the text of a generated plan. It can name no agent, and its warnings are dropped."""
    return read_plan(document.parse(text, "the plan"), (), Diagnostics(), project_folder)


def _write_plan(goal: str, steps: list[dict[str, Any]], *, by_model: bool) -> str:
    """Return the YAML of a plan with one stage."""

    def as_block(text: Any) -> Any:
        """Mark plain multi-line text to be written as a block, which is easier for a person to review."""
        is_plain = (
            isinstance(text, str) and "\n" in text and text.replace("\n", "").isprintable() and text == text.strip()
        )
        return LiteralScalarString(text) if is_plain else text

    steps = [{key: as_block(value) for key, value in step.items()} for step in steps]
    name = PLANNED_GOAL if by_model else steps[0]["title"]
    plan = {"name": name, "description": as_block(goal), "stages": [{"name": "all", "steps": steps}]}
    if [step.get("description") for step in steps] == [goal]:
        del plan["description"]
    yaml = YAML(pure=True)
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    output = io.StringIO()
    yaml.dump(plan, output)
    header = _UNCONFIRMED_HEADER if by_model else ""
    return header + output.getvalue()
