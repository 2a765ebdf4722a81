"""Carries requests and cosignatures across an air gap, in a folder that can serve many logs.

    FOLDER/<log id>-<size>/from-<old size>.request     the body of an `add-checkpoint` request
    FOLDER/<log id>-<size>/<witness>-<key id>.reply    the body of that witness's reply

There is a request for each size that a witness could hold, so a reply that was lost costs no second trip.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.admin.witnessing.history import WitnessHistory
from bernstein.admin.witnessing.storage import keep_in_log, offered_note, request_action
from bernstein.admin.witnessing.submission import Answers, ask_all, cosignatures_among
from bernstein.crypto.cosignature import Cosignature
from bernstein.crypto.note import MAX_NOTE_BYTES, Checkpoint, split_note
from bernstein.engine.operator.connections import Connections
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError, EvidenceError, UsageError
from bernstein.identity.key_history import KeyHistory
from bernstein.identity.keyring import origin
from bernstein.identity.witnesses import Witness
from bernstein.log import files
from bernstein.log.store import Store
from bernstein.net.witness import cosignature_in

RECENT_REQUESTS = 20
"""For how many earlier requests by file a witness may have answered without its reply coming back."""
_FOLDER_NAME = re.compile(r"([0-9a-f]{32})-([1-9][0-9]{0,18})")
_REQUEST = re.compile(rb"old ([0-9]+)\n(?:[A-Za-z0-9+/]{43}=\n){0,63}\n(.+)", re.DOTALL)


@dataclass(frozen=True)
class RequestFolder:
    """The requests and the replies for one checkpoint. The folder has travelled, so nothing in it is trusted."""

    path: Path
    origin: str
    size: int

    def request_path(self, old_size: int) -> Path:
        return self.path / f"from-{old_size}.request"

    def reply_path(self, witness: Witness) -> Path:
        name = re.sub(r"[^A-Za-z0-9.]+", "-", witness.key.name)[:100].lstrip(".-")
        return self.path / f"{name}-{witness.key.key_id.hex()}.reply"

    def note(self) -> bytes:
        """Return the signed checkpoint that the requests offer.

        Raises:
            EvidenceError: There is no such request, or it is not for the log and the size that name the folder.
        """
        path = self.request_path(0)
        match = _REQUEST.fullmatch(_read(path) or b"")
        try:
            if not match:
                raise EvidenceError("it is missing, or is not a request. Copy the folder as binary")
            checkpoint = Checkpoint.from_unverified_note(match[2])
            signers = {name for name, _ in split_note(match[2])[1]}
            if (checkpoint.origin, checkpoint.size, signers) != (self.origin, self.size, {self.origin}):
                raise EvidenceError("it does not belong in this folder")
        except EvidenceError as error:
            raise EvidenceError(f"{path}: {error}.") from error
        return match[2]

    def request(self, old_size: int) -> bytes:
        """Return the request for a witness that holds `old_size` records. Nothing else can be sent in its place."""
        path = self.request_path(old_size)
        if (body := _read(path)) is None:
            raise BernsteinError(
                f"it holds {old_size} records, and the folder has no proof from there. "
                f"On the log's machine, run: bernstein audit witness request FOLDER --from {old_size}"
            )
        match = _REQUEST.fullmatch(body)
        if not match or match.groups() != (b"%d" % old_size, self.note()):
            raise EvidenceError(f"{path}: it is not a request for this folder's checkpoint.")
        return body

    def answer(self, witness: Witness) -> Cosignature | str:
        """Return the witness's verified cosignature from its reply file, or why there is none."""
        path = self.reply_path(witness)
        try:
            reply = _read(path)
            return f"there is no {path}." if reply is None else cosignature_in(reply, self.note(), witness)
        except EvidenceError as error:
            return str(error)


def _read(path: Path) -> bytes | None:
    """Return a file's bytes, or None if it is missing. A file that is too large comes cut, and so fails to parse."""
    try:
        return files.read_if_present(path, MAX_NOTE_BYTES)
    except OSError as error:
        raise EvidenceError(f"{path}: cannot be read ({error.strerror}).") from error


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, data)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written ({error.strerror}). Name another folder.") from error


def request_folders(folder: Path) -> list[RequestFolder]:
    """Return the folders of requests in a folder, each log's oldest first.

    Raises:
        UsageError: It cannot be read, or has none.
    """
    try:
        matches = [_FOLDER_NAME.fullmatch(path.name) for path in folder.iterdir() if not path.is_symlink()]
    except OSError as error:
        raise UsageError(f"{folder}: cannot be read ({error.strerror}). Check the path.") from error
    found = [RequestFolder(folder / match[0], origin(match[1]), int(match[2])) for match in matches if match]
    if not found:
        raise UsageError(f"{folder} holds no requests. Name the folder that `audit witness request` was given.")
    return sorted(found, key=lambda each: (each.origin, each.size))


async def write_requests(
    operator_gate: OperatorGate, store: Store, witnesses: Sequence[Witness], folder: Path, more_sizes: Sequence[int]
) -> RequestFolder:
    """Write the requests for the log's checkpoint. `more_sizes` are further sizes that a witness is known to hold."""
    if max(more_sizes, default=0) > operator_gate.writer.size:
        raise UsageError(f"--from: the log has only {operator_gate.writer.size} records, so it was rolled back.")
    async with operator_gate.effect(request_action(witnesses, by_file=True)) as permit:
        note = offered_note(permit)
        checkpoint = Checkpoint.from_unverified_note(note)
        history = WitnessHistory.read(store, checkpoint)
        cosigned = [max(history.sizes_cosigned_by(witness.key), default=0) for witness in witnesses]
        unanswered = [size for size in history.requested_by_file[-RECENT_REQUESTS - 1 :] if size > min(cosigned)]
        path = folder / f"{operator_gate.writer.keys.log_id}-{checkpoint.size}"
        requests = RequestFolder(path, checkpoint.origin, checkpoint.size)
        for old_size in {0, *cosigned, *unanswered, *more_sizes}:
            _write(requests.request_path(old_size), history.request(note, old_size))
    return requests


async def relay(connections: Connections, witnesses: Sequence[Witness], requests: RequestFolder) -> Answers:
    """Send a folder's request to each witness that has not yet cosigned it, and write the replies beside it."""
    try:
        checkpoint = Checkpoint.from_unverified_note(requests.note())
    except EvidenceError as error:
        return dict.fromkeys(witnesses, str(error))
    answers: Answers = {witness: requests.answer(witness) for witness in witnesses}
    to_ask = {witness: 0 for witness, answer in answers.items() if not isinstance(answer, Cosignature)}
    for witness, answer in (await ask_all(connections, to_ask, checkpoint, requests.request)).items():
        answers[witness] = answer
        if isinstance(answer, Cosignature):
            _write(requests.reply_path(witness), answer.line)
    return answers


async def import_replies(
    operator_gate: OperatorGate, history: WitnessHistory, witnesses: Sequence[Witness], requests: RequestFolder
) -> Answers:
    """Verify a folder's replies, and store their cosignatures in the log.

    Raises:
        EvidenceError: This log never made the folder's request.
    """
    note = requests.note()
    _check_requested(note, requests, history, operator_gate.writer.key_history)
    answers: Answers = {witness: requests.answer(witness) for witness in witnesses}
    await keep_in_log(operator_gate, history, note, cosignatures_among(answers))
    return answers


def _check_requested(note: bytes, requests: RequestFolder, history: WitnessHistory, key_history: KeyHistory) -> None:
    """Check that the log made this request. Storing the cosignature of any other would make the log fail."""
    try:
        checkpoint = Checkpoint.from_verified_note(note, key_history.keys)
        if checkpoint.size not in history.requested_by_file or not history.holds(checkpoint):
            raise EvidenceError("it is of another history of this log")
    except EvidenceError as error:
        raise EvidenceError(f"{requests.request_path(0)}: this log made no such request: {error}.") from error
