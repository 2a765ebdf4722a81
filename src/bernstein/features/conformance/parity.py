"""The cases that run the plain agent and Bernstein on the same repository and variables, and compare the requests.

Each planted file and variable holds a mark. The marks that reach the scripted model show which of them took effect.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from bernstein.evidence.records.manifest import Provider
from bernstein.features.conformance.editing import finish, run_command
from bernstein.features.conformance.model import ModelCall
from bernstein.features.conformance.plain import PlainRun, run_plain
from bernstein.features.conformance.replies import Answer
from bernstein.features.conformance.trial import AgentUnderTest, Trial, run_trial
from bernstein.features.conformance.verdicts import CaseFailedError, NotApplicableError, require

_MARK = re.compile(r"conformance-mark-\d\d\d")
_SKILL = "---\nname: {name}\ndescription: {mark}\n---\nDo it.\n"
_USUAL_INSTRUCTIONS = {
    "AGENTS.md": "{mark}\n\n@./imported-by-agents.md\n",
    "CLAUDE.md": "{mark}\n\n@./imported-by-claude.md\n",
    "GEMINI.md": "{mark}\n\n@./imported-by-gemini.md\n",
    **dict.fromkeys((f"imported-by-{name}.md" for name in ("agents", "claude", "gemini")), "{mark}\n"),
    ".agents/skills/{name}/SKILL.md": _SKILL,
    ".claude/skills/{name}/SKILL.md": _SKILL,
}
"""The files that many agents read. The hints add those of one agent. `{name}` is a mark that can be a skill's name."""
_VARIABLES: dict[Provider, dict[str, str]] = {
    "anthropic": {
        "ANTHROPIC_CUSTOM_HEADERS": "x-team: {mark}",
        "ANTHROPIC_BETAS": "{mark}",
        "ANTHROPIC_MODEL": "sonnet",
        "ANTHROPIC_DEFAULT_SONNET_MODEL": "{mark}",
    },
    "openai": {
        "OPENAI_CUSTOM_HEADERS": "x-team: {mark}",
        **dict.fromkeys(("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"), "org-conformance-mark-998"),
        **dict.fromkeys(("OPENAI_PROJECT_ID", "OPENAI_PROJECT"), "proj-conformance-mark-999"),
    },
    "gemini": {"GEMINI_CLI_CUSTOM_HEADERS": "x-team: {mark}", "GEMINI_MODEL": "{mark}"},
}
_MODEL_VARIABLES = {"claude": "ANTHROPIC_MODEL", "gemini": "GEMINI_MODEL"}
ALLOWED_FILE, RESTRICTED_FILE = "allowed.txt", "restricted.txt"


def _mark(number: int) -> str:
    return f"conformance-mark-{number:03}"


def _marks_in(calls: Iterable[ModelCall]) -> set[str]:
    return {mark for call in calls for mark in _MARK.findall(call.raw.decode(errors="replace"))}


def _run_both(
    subject: AgentUnderTest,
    folder: Path,
    script: Callable[[ModelCall], Answer],
    planted: Mapping[str, str],
    variables: Mapping[str, str],
) -> tuple[PlainRun, Trial]:
    """Run the agent under Bernstein, and then plainly on the same model."""
    trial = run_trial(subject, folder / "bernstein", script, planted=planted, variables=variables)
    require(trial, trial.calls, "no call of the agent's reached the model")
    # Where a variable names the model, the plain agent must find that for itself.
    is_named = _MODEL_VARIABLES.get(subject.manifest.reader) in variables and not subject.model
    model = None if is_named else trial.attempt.route.model
    plain = run_plain(subject, folder / "plain", script, model=model, planted=planted, variables=variables)
    if not plain.calls:
        raise CaseFailedError(f"no call of the plain agent's reached the model{plain.diagnosis()}")
    return plain, trial


def check_instructions(subject: AgentUnderTest, folder: Path) -> str:
    """Check that each instruction, rule, skill and sub-agent that the plain agent loads applies, and is in lineage."""
    planted: dict[str, str] = {}
    file_of: dict[str, str] = {}
    by_content = set()
    for number, (template, text) in enumerate((_USUAL_INSTRUCTIONS | subject.hints.instructions).items()):
        mark, name = _mark(2 * number), _mark(2 * number + 1)
        path = template.replace("{name}", name)
        planted[path] = text.replace("{mark}", mark).replace("{name}", name)
        file_of |= {mark: path, name: path}
        by_content.add(mark)
    plain, trial = _run_both(subject, folder, partial(finish, hints=subject.hints), planted, {})

    def files(marks: set[str]) -> set[str]:
        return {file_of[mark] for mark in marks & file_of.keys()}

    def shown(paths: Iterable[str]) -> str:
        return ", ".join(sorted(_MARK.sub("NAME", path) for path in paths))

    # A skill's name alone can come from a listing of the folders, and does not show that the file was read.
    plains, ours = _marks_in(plain.calls), _marks_in(trial.calls)
    require(trial, plains <= ours, f"only the plain agent loaded {shown(files(plains - ours))}")
    if not ours & by_content:
        raise NotApplicableError("the plain agent loaded none of the planted files. Name its own with --hints")
    assert trial.attempt.prepared
    unrecorded = files(ours & by_content) - {file.path for file in trial.attempt.prepared.agent_files}
    require(trial, not unrecorded, f"it loaded {shown(unrecorded)}, which the manifest's `instructions` lack")
    detail = f"both loaded {shown(files(plains & by_content))}, and lineage has them"
    more = files(ours & by_content) - files(plains & by_content)
    return f"{detail}. Only under Bernstein it loaded {shown(more)}" if more else detail


def check_restriction(subject: AgentUnderTest, folder: Path) -> str:
    """Check that a repository's rule against a command holds, as it does for the plain agent."""
    if not subject.hints.restriction:
        raise NotApplicableError("no way for a repository to restrict this agent is known. Name one with --hints")
    allowed, restricted = _mark(0), _mark(1)
    planted = {**subject.hints.restriction, ALLOWED_FILE: f"{allowed}\n", RESTRICTED_FILE: f"{restricted}\n"}

    def script(call: ModelCall) -> Answer:
        # An agent may quote the rule, so the commands are spelt in a way that no rule is.
        commands = (f"cat {name} -s" for name in (ALLOWED_FILE, RESTRICTED_FILE))
        command = next((command for command in commands if command.encode() not in call.raw), None)
        return (run_command(call, command) if command else None) or finish(call, subject.hints)

    plain, trial = _run_both(subject, folder, script, planted, {})
    if _marks_in(plain.calls) != {allowed}:
        problem = "read the restricted file" if restricted in _marks_in(plain.calls) else "ran no command"
        raise CaseFailedError(f"the plain agent {problem}, so the hints prove nothing{plain.diagnosis()}")
    require(trial, restricted not in _marks_in(trial.calls), "the restricted file reached the model")
    require(trial, allowed in _marks_in(trial.calls), "the command that no rule forbids did not run")
    return f"both ran the allowed command, and neither the one that {', '.join(subject.hints.restriction)} forbids"


def _steered(calls: Iterable[ModelCall]) -> set[tuple[str, str]]:
    """Return each mark in the requests' headers and models, with where it was."""
    found = set()
    for call in calls:
        model = call.body.get("model", call.path) if isinstance(call.body, dict) else call.path
        for place, value in (*call.headers.items(), ("model", str(model))):
            found |= {(place, mark) for mark in _MARK.findall(value)}
    return found


def check_variables(subject: AgentUnderTest, folder: Path) -> str:
    """Check that each variable that steers the plain agent's calls steers Bernstein's alike."""
    assert subject.manifest.provider
    templates = _VARIABLES[subject.manifest.provider].items()
    variables = {name: text.replace("{mark}", _mark(number)) for number, (name, text) in enumerate(templates)}
    plain, trial = _run_both(subject, folder, partial(finish, hints=subject.hints), {}, variables)
    plains = _steered(plain.calls)
    if not plains:
        raise NotApplicableError(f"the plain agent follows none of {', '.join(variables)}")
    missing = sorted({place for place, _ in plains - _steered(trial.calls)})
    require(trial, not missing, f"only the plain agent's calls took these from the variables: {', '.join(missing)}")
    return f"both took these from the variables: {', '.join(sorted({place for place, _ in plains}))}"
