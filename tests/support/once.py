"""Evidence that is made once in a process, and that no test changes. Each mutant of `make mutants` inherits it."""

import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from bernstein.evidence.records.events import Decided
from bernstein.identity.trust import TrustedKeys
from bernstein.lineage.loading import load, load_runs
from bernstein.log.reader import TrustRoot
from bernstein.log.store import Store
from tests.support.people import People
from tests.support.project import Project, gate, step
from tests.support.rules import forbid, policy

EXAMPLES = Path(__file__).parents[2] / "audit/examples/format-1"
TRUST = TrustedKeys.read([EXAMPLES / "trust.json"])
LINES = "".join(f"{number}\n" for number in range(30))


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="bernstein-test-")


def folder():
    return Path(tempfile.mkdtemp(dir=_scratch().name))


@cache
def example():
    """The frozen log, as a store and with the records of its two runs."""
    store = Store(folder())
    shutil.copytree(EXAMPLES / "log", store.audit)
    return store, load_runs(store, TrustRoot(TRUST), None)[0]


@cache
def signed_run():
    """Ann started it, and Bo approved both tasks. Each changed the file `f`, so git merged them."""
    project = Project(folder())
    project.people = people = People(project, "ann", "bo")
    project.first = project.commit({"f": LINES, "gone": "x"})
    project.configure(quality_gates=gate("true"))
    by_bo = forbid(
        "by-bo", "land", 'when { context.touches.contains("/n") } unless { context.approvers.contains("bo") }'
    )
    flags = ("--approval", "review", *people.flags, *people.key("ann"), *policy(project, by_bo))
    steps = step("top", "sed -i 1s/0/top/ f; echo n > n; ln -s f link"), step("end", "echo end >> f; rm gone")
    # For root, bubblewrap cannot start inside the sandbox of `make mutants`.
    project.run(*steps, flags=(*flags, "--sandbox", "worktree"), code=3)
    for name in ("top", "end"):
        project("approve", name, *people.key("bo"), code=0)
    project("resume", code=0)
    (path := project.base / "trust.json").write_text(project("keys", "export", code=0).out)
    project.trust = TrustedKeys.read([path])
    project.loaded = load(Store(project.root), TrustRoot(project.trust), "latest")
    project.history = project.loaded.history()
    return project


def kind(record):
    return record.event.action.kind if isinstance(record.event, Decided) else record.event.TYPE


def find(records, wanted):
    return next(record for record in records if kind(record) == wanted)


def changed(record, action=None, **fields):
    """With other fields in its event, and in that event's action."""
    fields |= {"action": record.event.action.model_copy(update=action)} if action else {}
    return replace(record, event=record.event.model_copy(update=fields))


def until(records, last):
    """The records before that one's place, and then it."""
    return [*(record for record in records if record.seq < last.seq), last]
