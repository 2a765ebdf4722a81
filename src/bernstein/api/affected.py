"""`lineage affected`, over every run of a verified log."""

import os
from functools import cache
from pathlib import Path

from bernstein.agents.context.skills import read_shelf
from bernstein.api.review import Review
from bernstein.errors import UsageError
from bernstein.git.command import GitError
from bernstein.lineage import history, sources
from bernstein.lineage.affected import MIN_DIGITS, Affected, Input, Suspect, affected


def _suspect(review: Review, name: str) -> Suspect:
    if not name.strip():
        raise UsageError(f"name a path, or give at least {MIN_DIGITS} digits of a SHA-256.")
    # A shipped skill is known by its path in an agent's home, and a shell has put the user's own home there.
    home = f"{Path.home()}/.bernstein/skills"
    if name.startswith(("~/", home)) and Path.home() != review.store.root:
        return Suspect((name.replace(home, "~/.bernstein/skills", 1).rstrip("/"),), None)
    real = Path(os.path.realpath(name))
    paths = [Path(name), *[real] * real.is_relative_to(review.store.root)]
    return Suspect(tuple(map(review.inner_path, paths)), Suspect.digits(name))


def trace(review: Review, name: str) -> list[Affected]:
    suspect, known = _suspect(review, name), dict[str, dict[str, str]]()
    if not review.store.has_log():
        raise UsageError(f"no run has been made in {review.store.root}. Start one with `bernstein run plan.yaml`.")
    loaded, _ = history.load_runs(review.store, review.basis, None)
    review.doubted |= set(filter(loaded.doubted, loaded.runs))

    @cache
    def shipped() -> dict[str, dict[str, str]]:
        return {skill.source.sha256: dict(skill.files) for skill in read_shelf(None, {}).skills.values()}

    def members(base: str, skill: Input) -> dict[str, str]:
        """The record has the digest of their list, so a list that has that digest is as good as recorded."""
        if skill.kind == "shipped_skill":
            return shipped().get(skill.sha256, {})
        if skill.sha256 not in known:
            try:
                files = sources.members(review.repo, review.repo.entries(base), skill.path or "")
            except (GitError, UsageError):
                return {}
            known[sources.pack_digest(files)] = files
        return known.get(skill.sha256, {})

    found = affected([loaded.history(run) for run in loaded.runs], suspect, members)
    if not (found or suspect.digest or name.startswith("~") or Path(name).exists() or Path(name).is_symlink()):
        raise UsageError(
            f"{name}: there is no such file, and no prompt drew on one of that name. "
            f"Name a path, or give at least {MIN_DIGITS} digits of a SHA-256."
        )
    return found
