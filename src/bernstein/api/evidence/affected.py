"""Traces a suspect prompt input to every attempt that it reached, in all runs of the log, for `lineage affected`."""

import os
from functools import cache
from pathlib import Path

from bernstein.agents.context.skills import read_skill_catalog
from bernstein.api.evidence.reader import EvidenceReader
from bernstein.errors import UsageError
from bernstein.git.command import GitError
from bernstein.lineage import loading, sources
from bernstein.lineage.affected import MIN_DIGITS, AffectedAttempt, PromptInput, Suspect, find_affected
from bernstein.reports.lineage import affected_row

__all__ = ["affected_row", "trace"]


def _parse_suspect(reader: EvidenceReader, name: str) -> Suspect:
    """Interpret what the user typed as a path, and also as the start of a digest if it could be one."""
    if not name.strip():
        raise UsageError(f"name a path, or give at least {MIN_DIGITS} digits of a SHA-256.")
    # A shipped skill is recorded as `~/.bernstein/skills/NAME`, but the shell has expanded `~` to the user's home.
    home_skills = f"{Path.home()}/.bernstein/skills"
    if name.startswith(("~/", home_skills)) and Path.home() != reader.store.root:
        return Suspect((name.replace(home_skills, "~/.bernstein/skills", 1).rstrip("/"),), None)
    # So are the user's personal instructions.
    in_home = Path(name).is_relative_to(Path.home()) and not Path(name).is_relative_to(reader.store.root)
    if in_home and Path(name).relative_to(Path.home()).as_posix().startswith(".") and Path(name) != Path.home():
        return Suspect((f"~/{Path(name).relative_to(Path.home())}",), None)
    real_path = Path(os.path.realpath(name))
    paths = [Path(name)]
    if real_path.is_relative_to(reader.store.root):
        paths.append(real_path)
    return Suspect(tuple(map(reader.repository_path, paths)), Suspect.digits(name))


def trace(reader: EvidenceReader, name: str) -> list[AffectedAttempt]:
    """Return every attempt whose prompt drew on the input that `name` gives by path or digest, directly or not.

    Raises:
        UsageError: There is no log, or `name` matches neither a recorded input nor a file.
    """
    suspect = _parse_suspect(reader, name)
    files_by_skill_digest: dict[str, dict[str, str]] = {}
    if not reader.store.has_log():
        raise UsageError(f"no run has been made in {reader.store.root}. Start one with `bernstein run plan.yaml`.")
    loaded, _ = loading.load_runs(reader.store, reader.trust_root, None)
    reader.runs_under_revoked_keys |= set(filter(loaded.has_revoked_key, loaded.runs))

    @cache
    def shipped_skill_files() -> dict[str, dict[str, str]]:
        return {skill.source.sha256: dict(skill.files) for skill in read_skill_catalog(None, {}).skills.values()}

    def skill_files(base: str, skill: PromptInput) -> dict[str, str]:
        """Return the digests of a skill's files, by path.

        The record holds only the digest of this list, so any list with that digest is as good as a recorded one.
        """
        if skill.kind == "shipped_skill":
            return shipped_skill_files().get(skill.sha256, {})
        if skill.sha256 not in files_by_skill_digest:
            try:
                files = sources.file_digests(reader.repo, reader.repo.entries(base), skill.path or "")
            except (GitError, UsageError):
                return {}
            files_by_skill_digest[sources.pack_digest(files)] = files
        return files_by_skill_digest.get(skill.sha256, {})

    histories = (loaded.history(run) for run in loaded.runs)
    attempts = find_affected([(history, reader.tool_use(history)) for history in histories], suspect, skill_files)
    if not (attempts or suspect.digest or name.startswith("~") or Path(name).exists() or Path(name).is_symlink()):
        raise UsageError(
            f"{name}: there is no such file, and no attempt drew on one of that name. "
            f"Name a path, or give at least {MIN_DIGITS} digits of a SHA-256."
        )
    return attempts
