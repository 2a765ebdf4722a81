"""Adds the checks that are detected in the run's base to those that the settings name."""

from collections.abc import Collection
from pathlib import Path

from bernstein.config.detect.tree import CommitFiles
from bernstein.config.job import Job
from bernstein.config.sections.quality_gates import CheckSettings
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import Check, RunSpec
from bernstein.git.repository import Repository, TreeEntry
from bernstein.git.sparse_checkout import checked_out
from bernstein.text.display import suggestion

MAX_FILE_BYTES = 2**20
"""Detection reads no larger file."""


_last_listing: dict[tuple[Path, str], dict[str, TreeEntry]] = {}


def base_entries(repo: Repository, commit: str) -> dict[str, TreeEntry]:
    """Return the entries of the commit with this id, which no caller may change.

    The last listing is kept, since detection and the inspection of the host each open the repository to read the base.
    """
    key = (repo.root, commit)
    if (entries := _last_listing.get(key)) is None:
        entries = repo.entries(commit)
        _last_listing.clear()
        _last_listing[key] = entries
    return entries


def readable_tree(repo: Repository, entries: dict[str, TreeEntry]) -> CommitFiles:
    """Return these files for detection to read. A link, or a file that is too large, reads as empty."""
    entries = checked_out(repo, entries)

    def read(paths: Collection[str]) -> dict[str, str]:
        oids = {path: entries[path].oid for path in paths if entries[path].mode.startswith("100")}
        small = [oid for oid, size in repo.sizes({*oids.values()}).items() if size <= MAX_FILE_BYTES] if oids else []
        texts = {oid: data.decode("utf-8-sig", "replace") for oid, data in repo.blobs(small)}
        return {path: texts.get(oid, "") for path, oid in oids.items()}

    return CommitFiles(entries, read)


def find_unnamed_checks(
    repo: Repository, commit: str, check_settings: CheckSettings, project_folder: str = ""
) -> list[Check]:
    """Return the checks that are detected in the project's folder, and that the settings neither name nor turn off."""
    if not check_settings.detect:
        return []
    from bernstein.config.detect.checks import detect_checks  # it loads a detector for each language

    tree = readable_tree(repo, base_entries(repo, commit))
    return list(filter(check_settings.adds, detect_checks(tree, repo.root, project_folder)))


def may_change_files(spec: RunSpec) -> bool:
    """Return whether the run may land a change. A run that cannot needs no checks."""
    if spec.read_only or spec.plan_only:
        return False
    return spec.open_ended or any(task.changes != "forbidden" for task in spec.tasks)


def with_detected_checks(root: Path, job: Job, skipped: Collection[str]) -> Job:
    """Return the job with the checks of its base, in place of any that were detected before."""
    check_settings = job.source.settings.check_settings
    if not (check_settings.detect and may_change_files(job.spec)):
        return job
    try:
        repo = Repository.open(root)
        base = job.base or repo.head()
    except UsageError:
        detected = []  # a dry run needs no commit, and a real run says what is wrong when it starts
    else:
        detected = find_unnamed_checks(repo, base, check_settings, job.spec.project_folder)
    checks = sorted([*check_settings.named, *detected], key=lambda check: check.kind == "tests")
    names = [check.name for check in checks]
    for name in skipped:
        if name not in names and not job.base:
            raise UsageError(f'--skip-gate: there is no check "{name}". {suggestion(name, names)}')
    return job.with_spec(gates=tuple(check for check in checks if check.name not in skipped))
