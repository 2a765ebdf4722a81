"""Writes the sections of a workflow agent's prompt that pass on what earlier nodes and iterations reported."""

from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.log.blobs import Blobs
from bernstein.text.display import fenced

TAIL_CHARS = 8000
MAX_ITERATIONS = 3
"""How many of the latest iterations have their reports quoted."""


def _quoted_section(heading: str, text: str) -> list[str]:
    """Return a section that quotes the end of the text, or no section if the text is blank."""
    section = f"## {heading}\n\nThe end of it, as data:\n\n{fenced(text[-TAIL_CHARS:])}"
    return [section] if text.strip() else []


def _final_report(attempt: Attempt, blobs: Blobs, *, command: bool = False) -> str:
    """Return an agent's final answer, or a command's output."""
    assert attempt.exited
    return blobs.text(attempt.exited.output if command else attempt.exited.answer)


def node_sections(state: RunState, task: TaskState, blobs: Blobs) -> list[str]:
    """Return the prompt's sections for a workflow node, or none for any other task.

    A node with `fresh_context` is not shown what its own earlier iterations reported.
    """
    node = task.spec.node
    if node is None:
        return []
    iterations = task.iterations
    sections = []
    for earlier_node in (state.tasks[name] for name in task.spec.message_sources):
        report = _final_report(earlier_node.last_attempt, blobs, command=earlier_node.spec.is_command)
        sections += _quoted_section(f"What the node {earlier_node.spec.id} reported", report)
    if not node.fresh_context:
        for number, attempt in list(enumerate(iterations, 1))[-MAX_ITERATIONS:]:
            sections += _quoted_section(f"What iteration {number} reported", _final_report(attempt, blobs))
    if node.max_iterations:
        carried_note = (
            "The work of the earlier ones is here, uncommitted: see `git diff HEAD`. " if task.carried_change else ""
        )
        sections.append(
            f"## Iteration {len(iterations) + 1} of at most {node.max_iterations}\n\n"
            f"{carried_note}This task is repeated until `{task.spec.signals[0].target.strip()}` passes."
        )
    # The command can read the hidden files, and runs the agent's code.
    if iterations and not state.spec.hide and (failure := iterations[-1].failure):
        sections += _quoted_section("What that command printed after the last iteration", blobs.text(failure.detail))
    return sections
