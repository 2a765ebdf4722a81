"""Erases free text from the evidence. Its digest stays in the log, so everything still verifies."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bernstein.admin.retention import release_remedy
from bernstein.config.goals import PLANS
from bernstein.engine.operator.gate import Desk
from bernstein.errors import UsageError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import Given
from bernstein.evidence.records.operator_actions import Erase, Upload
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import one_line
from bernstein.lineage.history import History, Loaded
from bernstein.log import files, reader
from bernstein.log.blobs import Blobs
from bernstein.log.holds_and_uploads import Upkeep
from bernstein.log.reader import Basis
from bernstein.log.store import Store
from bernstein.policy.gate import Permit
from bernstein.system import disk

MIN_PREFIX = 8


@dataclass
class Uses:
    """What the log's records say of its blobs."""

    blobs: Blobs
    named: set[str] = field(default_factory=set)
    essential: set[str] = field(default_factory=set)
    unsealed: dict[str, set[str]] = field(default_factory=dict)
    upkeep: Upkeep = field(default_factory=Upkeep)
    by_run: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    specs: dict[str, RunSpec] = field(default_factory=dict)
    plans: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By run, the path of the plan that was made of its goal."""
    sent_text: bool = False
    """Whether a sink may hold any text."""

    def visit(self, record: Record) -> None:
        self.upkeep.visit(record)
        event, digests = record.event, set(named_blobs(record.event))
        self.essential.update(essential_blobs(event))
        if record.run_id and isinstance(event, ev.Decided) and event.action.kind == "start_run":
            spec = self.specs[record.run_id] = History.opened_by(record, self.blobs).state.spec
            digests.update(spec.blobs())
            if spec.plan and spec.plan.path.startswith(f"{PLANS}/"):
                self.plans[record.run_id].add(spec.plan.path)
            self.unsealed |= {record.run_id: set()} if event.allowed else {}
        if record.run_id and isinstance(event, ev.Answered) and event.plan_file:
            self.plans[record.run_id].add(event.plan_file)
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, Upload):
            self.sent_text |= event.action.with_text
        self.named |= digests
        if record.run_id:
            self.by_run[record.run_id] |= digests
        self.unsealed.get(record.run_id or "", set()).update(digests)
        if isinstance(event, ev.Sealed):
            self.unsealed.pop(record.run_id or "", None)

    @classmethod
    def of(cls, store: Store, basis: Basis) -> "Uses":
        uses = cls(store.blobs)
        reader.scan(
            store.audit, basis, lambda _, kind, run: kind not in (b"operator.note", b"lineage.file"), uses.visit
        )
        return uses

    def resolve(self, prefix: str) -> str:
        wanted = prefix.strip().lower().removeprefix("sha256:")
        matches = [digest for digest in self.named if len(wanted) >= MIN_PREFIX and digest.startswith(wanted)]
        if len(matches) != 1:
            remedy = f"Give at least {MIN_PREFIX} digits of a digest from `lineage show` or `audit show`."
            raise UsageError(
                f'{"several blobs begin" if matches else "no blob begins"} with "{one_line(prefix, 70)}". {remedy}'
            )
        return matches[0]


def texts_of_task(loaded: Loaded, name: str) -> list[str]:
    """Its description, what was posted with it or said of it, and every prompt and output of its attempts."""
    task = loaded.history().state.task_named(name)
    decisions = [(record.seq, record.event) for record in loaded.records if isinstance(record.event, ev.Decided)]
    permits = {seq for seq, event in decisions if getattr(event.action, "task", None) == name}
    outcomes = [record.event for record in loaded.records if getattr(record.event, "permit", None) in permits]
    texts = [digest for event in outcomes for digest in named_blobs(event) if digest not in essential_blobs(event)]
    commands = [event.action for _, event in decisions if isinstance(event.action, Given)]
    for command in commands:
        if getattr(command, "task", None) == name:
            texts += ACTIONS[command.kind].blobs.digests(command)
    texts += [task.post.details] if task.post else []
    return list(dict.fromkeys([task.spec.description, *texts]))


def _remove(permit: Permit[Erase], blobs: Blobs, replacements: Mapping[Path, bytes | None]) -> None:
    blobs.remove(permit.redeem().blob)
    for path, rest in replacements.items():
        if rest is None:
            path.unlink(missing_ok=True)
        elif rest:
            files.replace(path, rest)
        else:
            os.truncate(path, 0)  # in place, since a process may have this log open
        disk.sync_directory(path.parent)


async def erase(
    desk: Desk, uses: Uses, digests: Sequence[str], reason: str, replacements: Mapping[Path, bytes | None]
) -> None:
    """`replacements` are the files that hold copies of the text. They are changed under the first blob's permit."""
    for digest in digests:
        facts = {
            "essential": digest in uses.essential,
            "run_unsealed": any(digest in used for used in uses.unsealed.values()),
            "on_hold": bool(uses.upkeep.holds),
        }
        permit = await desk.permit(
            Erase(blob=digest, reason=one_line(reason)), dict(facts), release_remedy(uses.upkeep)
        )
        _remove(permit, desk.writer.blobs, replacements if digest == digests[0] else {})
        await desk.record(ev.Erased(permit=permit.seq))
