"""Erases free text from the evidence. Its digest stays in the log, so everything still verifies."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from bernstein.admin.retention import release_remedy
from bernstein.config.sources.goals import PLANS_FOLDER
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import UsageError
from bernstein.evidence.action_table import ACTIONS
from bernstein.evidence.blob_references import essential_blobs, named_blobs
from bernstein.evidence.records import events as ev
from bernstein.evidence.records.commands import TaskCommand
from bernstein.evidence.records.operator_actions import Erase, Upload
from bernstein.evidence.records.record import Record
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.tool_calls import recorded_calls
from bernstein.lineage.history import RunHistory
from bernstein.lineage.loading import LoadedRuns
from bernstein.log import files, reader
from bernstein.log.blobs import Blobs
from bernstein.log.holds_and_uploads import HoldsAndUploads
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from bernstein.policy.gate import Permit
from bernstein.system import disk
from bernstein.text.display import one_line

if TYPE_CHECKING:
    from bernstein.identity.organisation.policy import Organisation

MIN_PREFIX = 8


@dataclass
class BlobUsage:
    """What the log's records say about its blobs: which are named, by which runs, and which may not be erased."""

    blobs: Blobs
    named: set[str] = field(default_factory=set)
    """The digest of every blob that a record names."""
    essential: set[str] = field(default_factory=set)
    """The blobs that verifying needs, such as specifications and cards."""
    used_by_unsealed_runs: dict[str, set[str]] = field(default_factory=dict)
    """The blobs of each run that has not been sealed, which `resume` may need."""
    holds_and_uploads: HoldsAndUploads = field(default_factory=HoldsAndUploads)
    by_run: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    specs: dict[str, RunSpec] = field(default_factory=dict)
    plans: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each run, the paths of the plans that were saved from its goal."""
    last_time: dict[str, str] = field(default_factory=dict)
    """When each run was last written to."""
    sent_text: bool = False
    """Whether a sink may hold any text."""

    def visit(self, record: Record) -> None:
        """Take in one record. Records must be visited in the log's order."""
        self.holds_and_uploads.visit(record)
        event = record.event
        digests = set(named_blobs(event))
        self.essential.update(essential_blobs(event))
        if record.run_id and isinstance(event, ev.Decided) and event.action.kind == "start_run":
            spec = self.specs[record.run_id] = RunHistory.opened_by(record, self.blobs).state.spec
            digests.update(spec.blobs())
            if spec.plan and spec.plan.path.startswith(f"{PLANS_FOLDER}/"):
                self.plans[record.run_id].add(spec.plan.path)
            if event.allowed:
                self.used_by_unsealed_runs[record.run_id] = set()
        if record.run_id and isinstance(event, ev.Answered) and event.plan_file:
            self.plans[record.run_id].add(event.plan_file)
        if isinstance(event, ev.Decided) and event.allowed and isinstance(event.action, Upload):
            self.sent_text |= event.action.with_text
        self.named |= digests
        if record.run_id:
            self.by_run[record.run_id] |= digests
            self.last_time[record.run_id] = record.timestamp
            if record.run_id in self.used_by_unsealed_runs:
                self.used_by_unsealed_runs[record.run_id] |= digests
        if isinstance(event, ev.Sealed):
            self.used_by_unsealed_runs.pop(record.run_id or "", None)

    @classmethod
    def of(cls, store: Store, trust_root: TrustRoot) -> "BlobUsage":
        """Read the whole log, leaving out the kinds of record that name no blob."""
        usage = cls(store.blobs)
        reader.scan(
            store.audit, trust_root, lambda _, kind, run: kind not in (b"operator.note", b"lineage.file"), usage.visit
        )
        return usage

    def resolve(self, prefix: str) -> str:
        """Return the one digest that begins with `prefix`.

        Raises:
            UsageError: No digest or several digests begin with it, or it is too short.
        """
        wanted = prefix.strip().lower().removeprefix("sha256:")
        matches = [digest for digest in self.named if len(wanted) >= MIN_PREFIX and digest.startswith(wanted)]
        if len(matches) != 1:
            remedy = f"Give at least {MIN_PREFIX} digits of a digest from `lineage show` or `audit show`."
            problem = "several blobs begin" if matches else "no blob begins"
            raise UsageError(f'{problem} with "{one_line(prefix, 70)}". {remedy}')
        return matches[0]


def texts_of_task(loaded: LoadedRuns, name: str) -> list[str]:
    """Return the digests of a task's free text.

    That is its description, what was posted with it, the text of each command about it, and every prompt, output,
    tool call and result of its attempts.
    """
    task = loaded.history().state.task_named(name)
    decisions = [(record.seq, record.event) for record in loaded.records if isinstance(record.event, ev.Decided)]
    permits = {seq for seq, event in decisions if getattr(event.action, "task", None) == name}
    outcomes = [record.event for record in loaded.records if getattr(record.event, "permit", None) in permits]
    texts = [digest for event in outcomes for digest in named_blobs(event) if digest not in essential_blobs(event)]
    commands = [event.action for _, event in decisions if isinstance(event.action, TaskCommand)]
    for command in commands:
        if getattr(command, "task", None) == name:
            texts += ACTIONS[command.kind].blobs.digests(command)
    for call in (call for call in recorded_calls(loaded.records) if call.action.task == name):
        texts += [call.action.arguments, *([call.result.result] if call.result else [])]
    if task.post:
        texts.append(task.post.details)
    return list(dict.fromkeys([task.spec.description, *texts]))


def refuse_retained(policy: "Organisation", usage: BlobUsage, digests: Sequence[str], now: datetime) -> None:
    """Refuse to erase text that the organisation keeps, unless its administrators have ordered that for a run."""
    evidence = policy.evidence
    cutoff = f"{now - timedelta(days=evidence.retention_days):%Y-%m-%dT%H:%M:%S}"
    for digest in digests:
        runs = sorted(run for run, named in usage.by_run.items() if digest in named)
        if not set(evidence.erasure_orders).isdisjoint(runs):
            continue
        retained = [run for run in runs if evidence.retention_days and usage.last_time[run] > cutoff]
        if retained or not evidence.erasure:
            keeps = f"for {evidence.retention_days} days" if evidence.erasure else "for good"
            order = f"run {(retained or runs)[0]} to its erasure_orders" if runs else "`erasure: allowed` to it"
            raise UsageError(
                f"nothing was erased, because the policy of {policy} keeps prompts and output {keeps}. "
                f"Ask an administrator to add {order}."
            )


def _remove(permit: Permit[Erase], blobs: Blobs, replacements: Mapping[Path, bytes | None]) -> None:
    """Delete the permit's blob, and give each file its replacement content. None deletes the file."""
    blobs.remove(permit.redeem().blob)
    for path, content in replacements.items():
        if content is None:
            path.unlink(missing_ok=True)
        elif content:
            files.replace(path, content)
        else:
            os.truncate(path, 0)  # in place, since a process may have this log open
        disk.sync_directory(path.parent)


async def erase(
    operator_gate: OperatorGate,
    usage: BlobUsage,
    digests: Sequence[str],
    reason: str,
    replacements: Mapping[Path, bytes | None],
) -> None:
    """Erase each blob under a permit of its own.

    `replacements` are the files that hold copies of the text. They are changed under the first blob's permit.
    """
    for digest in digests:
        facts = {
            "essential": digest in usage.essential,
            "run_unsealed": any(digest in used for used in usage.used_by_unsealed_runs.values()),
            "on_hold": bool(usage.holds_and_uploads.holds),
        }
        action = Erase(blob=digest, reason=one_line(reason))
        permit = await operator_gate.permit(action, dict(facts), release_remedy(usage.holds_and_uploads))
        _remove(permit, operator_gate.writer.blobs, replacements if digest == digests[0] else {})
        await operator_gate.record(ev.Erased(permit=permit.seq))
