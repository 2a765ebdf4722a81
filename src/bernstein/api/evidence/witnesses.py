"""Has witnesses cosign a project's log, for the `audit witness` commands and after a run."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from bernstein.admin.witnessing import air_gap, submission
from bernstein.admin.witnessing.history import WitnessHistory
from bernstein.admin.witnessing.storage import keep_in_git
from bernstein.admin.witnessing.submission import Answers, cosignatures_among
from bernstein.api.evidence.administration import EvidenceAdmin
from bernstein.api.evidence.witness_verdict import format_time, read_witness_policy
from bernstein.config.organisation import in_force
from bernstein.config.run_request import RunRequest
from bernstein.crypto.note import Verifier
from bernstein.engine.key_handover import writer_for_run
from bernstein.engine.operator.connections import Connections
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import UndecidedError, UsageError
from bernstein.identity.organisation.policy import Organisation
from bernstein.identity.witness_policy import WitnessPolicy
from bernstein.log.store import Store
from bernstein.system.locks import lock_directory

PUSH = "git push origin 'refs/bernstein/evidence/*'"


@dataclass(frozen=True)
class WitnessAnswer:
    """When one witness cosigned, or why it did not."""

    name: str
    time: str | None
    error: str | None


@dataclass(frozen=True)
class WitnessReport:
    """What came of offering one checkpoint to the witnesses. The field names are those of the JSON output."""

    log: str
    records: int
    quorum: bool
    """Whether each quorum of the policy has cosigned this checkpoint."""
    witnesses: list[WitnessAnswer]
    runs: Sequence[str] = ()
    """The runs whose evidence refs have just gained cosignatures."""

    @classmethod
    def of(cls, log: str, records: int, answers: Answers, policy: WitnessPolicy) -> "WitnessReport":
        times = {each.key: datetime.fromtimestamp(each.seconds, UTC) for each in cosignatures_among(answers)}
        witnesses = [
            WitnessAnswer(witness.name, None, answer)
            if isinstance(answer, str)
            else WitnessAnswer(witness.name, format_time(times[witness.key]), None)
            for witness, answer in answers.items()
        ]
        return cls(log, records, all(quorum.met_at(times) for quorum in policy.quorums), witnesses)


def witness_policy(policy_file: Path | None, organisations: Sequence[Organisation]) -> WitnessPolicy:
    """Return the witnesses of a policy file, together with those of the organisations' policies."""
    policy = read_witness_policy(policy_file) if policy_file else WitnessPolicy()
    for organisation in organisations:
        if organisation.witnesses:
            policy = policy.requiring(organisation.witnesses)
    return policy


@contextmanager
def _one_at_a_time(store: Store) -> Iterator[None]:
    """Hold a lock. A witness that saw a later checkpoint first would take the earlier one for a rollback."""
    with lock_directory(store.make_external_folder("witnesses"), write=True):
        yield


def submit(store: Store, connections: Connections, policy: WitnessPolicy) -> WitnessReport:
    """Have the policy's witnesses cosign the log over HTTP, and store their cosignatures in the log and in git."""
    operator_gate = connections.operator_gate()
    # The witnesses are asked at once, and one gate keeps their appends apart.
    connections = replace(connections, operator_gate=lambda: operator_gate)
    with _one_at_a_time(store):
        history, answers = asyncio.run(submission.submit(connections, store, policy.witnesses))
        runs = asyncio.run(keep_in_git(operator_gate, store, history))
    return replace(WitnessReport.of(operator_gate.writer.keys.origin, history.tree.size, answers, policy), runs=runs)


class Witnessing:
    """The witnesses of the repository that a folder belongs to."""

    def __init__(self, folder: Path, policy_file: Path | None) -> None:
        """Raise UsageError if neither the file nor an organisation's policy names a witness."""
        self._admin = EvidenceAdmin(folder)
        self._store = self._admin.store
        self._policy = witness_policy(policy_file, in_force(self._store.root))
        if not self._policy.quorums:
            raise UsageError("no organisation's policy names witnesses here. Give a C2SP tlog-policy: --witnesses FILE")

    def _connections(self, request: RunRequest) -> Connections:
        operator_gate, policy = self._admin.gate_under_run_policy(request)
        return Connections(lambda: operator_gate, policy.allow_network)

    def _own_log(self, request: RunRequest) -> Connections:
        """Return the connections for witnessing this repository's log, which must exist and be one of the policy's."""
        if not self._store.has_log():
            raise UsageError(f"there is no log in {self._store.audit}. Run this in the log's repository.")
        connections = self._connections(request)
        self._policy.check_log(connections.operator_gate().writer.key_history.keys)
        return connections

    def submit(self, request: RunRequest) -> WitnessReport:
        """Have the witnesses cosign the log over HTTP."""
        return submit(self._store, self._own_log(request), self._policy)

    def write_requests(self, folder: Path, more_sizes: Sequence[int]) -> tuple[Path, int]:
        """Write the requests for the log's checkpoint. Return their folder, and the checkpoint's size."""
        if "/.sdd/audit/" in f"{folder.resolve()}/":
            raise UsageError(f"{folder}: that is inside the evidence itself. Name another folder.")
        operator_gate = self._own_log(RunRequest()).operator_gate()
        witnesses = self._policy.witnesses
        written = asyncio.run(air_gap.write_requests(operator_gate, self._store, witnesses, folder, more_sizes))
        return written.path, written.size

    def relay(self, folder: Path, request: RunRequest) -> list[WitnessReport]:
        """Send the newest request of each log in the folder. This repository's log records the calls."""
        newest = {requests.origin: requests for requests in air_gap.request_folders(folder)}
        connections = self._connections(request)
        reports = []
        for log, requests in newest.items():
            answers = asyncio.run(air_gap.relay(connections, self._policy.witnesses, requests))
            reports.append(WitnessReport.of(log, requests.size, answers, self._policy))
        return reports

    def import_replies(self, folder: Path) -> WitnessReport:
        """Store every cosignature of this log that the folder holds. The report is about the newest request."""
        all_requests = air_gap.request_folders(folder)
        operator_gate = self._own_log(RunRequest()).operator_gate()
        log = operator_gate.writer.keys.origin
        if not (own := [requests for requests in all_requests if requests.origin == log]):
            raise UsageError(f"{folder} holds no request of the log {log}. Run this in the repository that wrote it.")
        with _one_at_a_time(self._store):
            answers, runs = asyncio.run(self._import(operator_gate, own))
        return replace(WitnessReport.of(log, own[-1].size, answers, self._policy), runs=runs)

    async def _import(
        self, operator_gate: OperatorGate, folders: Sequence[air_gap.RequestFolder]
    ) -> tuple[Answers, list[str]]:
        history = WitnessHistory.read(self._store, self._store.index().verified_head.checkpoint)
        for requests in folders:
            answers = await air_gap.import_replies(operator_gate, history, self._policy.witnesses, requests)
        return answers, await keep_in_git(operator_gate, self._store, history)


def enrolment_key(folder: Path) -> Verifier:
    """Return the key that a witness must be told, whose name is the log's origin. A new repository gets a log."""
    admin = EvidenceAdmin(folder)
    admin.ensure_log()
    # A device's own key hands over to working keys at the first run, and those are what a witness will see.
    return asyncio.run(writer_for_run(admin.store)).key_history.current.key


def export_cosignatures(admin: EvidenceAdmin, run_id: str) -> bytes:
    """Return a sealed run's `cosignatures` file, from the log.

    Raises:
        UndecidedError: No witness has cosigned a checkpoint that covers the run.
    """
    checkpoint = admin.store.index(admin.reader.trust_root).verified_head.checkpoint
    if not (cosignatures := WitnessHistory.read(admin.store, checkpoint).cosignatures_of(run_id)):
        raise UndecidedError(f"no witness has cosigned run {run_id}. First run: bernstein audit witness submit")
    return cosignatures
