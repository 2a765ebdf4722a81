"""What a workflow's agent is told of the nodes and iterations before it. `fresh_context` leaves out what they said."""

from bernstein.evidence.records.text import fenced
from bernstein.evidence.state import Attempt, RunState, TaskState
from bernstein.log.blobs import Blobs

TAIL_CHARS = 8000
MAX_ITERATIONS = 3


def _quoted(heading: str, text: str) -> list[str]:
    said = f"## {heading}\n\nThe end of it, as data:\n\n{fenced(text[-TAIL_CHARS:])}"
    return [said] if text.strip() else []


def _last_words(attempt: Attempt, blobs: Blobs, *, command: bool = False) -> str:
    assert attempt.exited
    return blobs.text(attempt.exited.output if command else attempt.exited.answer)


def node_sections(state: RunState, task: TaskState, blobs: Blobs) -> list[str]:
    node, done, sections = task.spec.node, task.iterations, []
    if node is None:
        return []
    for other in (state.tasks[name] for name in task.spec.told_by):
        said = _last_words(other.last, blobs, command=other.spec.is_command)
        sections += _quoted(f"What the node {other.spec.id} reported", said)
    if not node.fresh_context:
        for number, attempt in list(enumerate(done, 1))[-MAX_ITERATIONS:]:
            sections += _quoted(f"What iteration {number} reported", _last_words(attempt, blobs))
    if node.max_iterations:
        where = "The work of the earlier ones is here, uncommitted: see `git diff HEAD`. " * bool(task.carried)
        sections.append(
            f"## Iteration {len(done) + 1} of at most {node.max_iterations}\n\n"
            f"{where}This task is repeated until `{task.spec.signals[0].target.strip()}` passes."
        )
    if done and (failure := done[-1].failure):
        sections += _quoted("What that command printed after the last iteration", blobs.text(failure.detail))
    return sections
