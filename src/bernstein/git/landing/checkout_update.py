"""Fast-forwards the user's checkout, in steps that can be interrupted anywhere.

`git merge` is not used, for two reasons. It writes files in place, so a full disk leaves half of them written. It also
runs the user's filters among the files that it has just written, which came from an agent. The steps here are:

1. Git writes the new files and the new index into a staging folder. The checkout is still unchanged, so the user's
   filters cannot run a file from the run.
2. A journal lists the files. Each old file is moved into the staging folder, and each new file into the checkout.
3. The index is replaced.
4. The branch is moved.

The next promotion undoes an unfinished step 2, except for files that the user has changed since, and starts again.
"""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bernstein.errors import BernsteinError
from bernstein.evidence.records.actions import Promote
from bernstein.git.command import Git, GitError, author_env
from bernstein.git.filters import attributes
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.repository import TreeChange
from bernstein.git.workspace import folders
from bernstein.system import disk, locks
from bernstein.text.display import escape_path, unescape_path

_STAGING = "bernstein-promotion"
_PARTIAL = ".bernstein-partial"
_UNFINISHED_OPERATIONS = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_INDEX_REFUSALS = ("would be overwritten", "resolve your current index", "needs merge", "not uptodate")


class UserWorkInTheWayError(BernsteinError):
    """The update would destroy the user's work, so nothing was changed."""


class LockedError(UserWorkInTheWayError):
    """Another git process holds a lock, perhaps only for a moment."""


class CheckoutUpdate:
    """One promotion's update of the user's branch, index and files."""

    def __init__(self, config: UserConfig) -> None:
        self._config = config
        self._repo = config.repo
        self._git = config.with_offline_lfs(config.repo.git)
        self._root = config.repo.root
        self._git_dir = config.repo.git_dir
        self._index = self._git_dir / "index"
        self._index_lock = self._git_dir / "index.lock"
        self._staging = self._git_dir / _STAGING
        self._new = self._staging / "new"
        self._old = self._staging / "old"
        self._new_index = self._staging / "new-index"
        self._old_index = self._staging / "old-index"
        self._journal = self._staging / "journal.json"
        self._ref_journal = self._staging / "moving-ref"

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Lock out other runs' promotions, and recover from any promotion that was interrupted."""
        descriptor = os.open(self._git_dir, os.O_RDONLY)
        try:
            # A network share may be unable to lock a folder. There, git's index lock still separates promotions.
            with contextlib.suppress(OSError):
                locks.wait_for_lock(descriptor)
            self._recover()
            yield
        finally:
            os.close(descriptor)

    def fast_forward(self, action: Promote) -> None:
        """Move the checked-out branch, the index and the files. The caller must hold `lock()`.

        Raises:
            CheckoutBlockedError: The update would destroy the user's work.
            BernsteinError, OSError: The machine or a filter failed, and trying again may succeed.
        """
        for name, operation in _UNFINISHED_OPERATIONS.items():
            if (self._git_dir / name).exists():
                raise UserWorkInTheWayError(f"You have not concluded your {operation}.")
        if not self._index.exists():
            raise UserWorkInTheWayError("The branch's files were never checked out.")
        self._take_index_lock()
        try:
            changes = self._repo.diff(action.expected, action.commit)
            self._stage(action, changes)
            self._install(action, self._plan_replacements(changes))
            self._move_ref(action, {action.ref: f"{action.commit} {action.expected}", "ORIG_HEAD": action.expected})
            self._journal.unlink()
        except GitError as error:
            # Git's message does not mention a full disk. Look now, because recovery frees the space.
            if shutil.disk_usage(self._git_dir).free < 2**20:
                raise BernsteinError(f"the disk that holds {self._root} is full. {error}") from error
            raise
        finally:
            self._recover()

    def move_branch_only(self, action: Promote) -> None:
        """Move a branch that is not checked out. The caller must hold `lock()`."""
        try:
            self._staging.mkdir()
            self._move_ref(action, {action.ref: f"{action.commit} {action.expected}"})
        finally:
            self._recover()

    def _take_index_lock(self) -> None:
        """Create git's `index.lock`, marked as ours so that recovery never removes another git's lock.

        The lock is a symbolic link where the file system has those, because a link is created together with its
        content.
        """
        try:
            try:
                self._index_lock.symlink_to(_STAGING)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                with self._index_lock.open("x") as file:
                    file.write(_STAGING)
        except FileExistsError:
            raise LockedError(f"{self._index_lock} exists, so another git seems to be at work.") from None

    def _holds_index_lock(self) -> bool:
        try:
            if self._index_lock.is_symlink():
                return os.readlink(self._index_lock) == _STAGING
            with self._index_lock.open("rb") as file:
                return file.read(64) == _STAGING.encode()
        except FileNotFoundError:
            return False

    def _stage(self, action: Promote, changes: Sequence[TreeChange]) -> None:
        """Have git write the new files and the new index into the staging folder (step 1)."""
        self._new.mkdir(parents=True)
        for copy in (self._new_index, self._old_index):
            shutil.copy2(self._index, copy)
        locations = {"GIT_DIR": self._git_dir, "GIT_WORK_TREE": self._new, "GIT_INDEX_FILE": self._new_index}
        git = replace(self._git, cwd=self._new).with_env({name: str(path) for name, path in locations.items()})
        git = self._config.with_filters(git, "smudge")
        code, _, stderr = git.run_unchecked("read-tree", "-m", "-u", action.expected, action.commit)
        if code > 0 and any(refusal in stderr for refusal in _INDEX_REFUSALS):
            raise UserWorkInTheWayError(f"Your staged changes are in the way: {stderr}")
        if code:
            raise GitError("read-tree", stderr or "it was killed.")
        if self._config.filters:
            self._apply_previous_filters(git, changes)

    def _apply_previous_filters(self, staging: Git, changes: Sequence[TreeChange]) -> None:
        """Smudge staged files with the checkout's filter, where the new commit gives them a different filter or none.

        The run may have removed the filter's rule, or the rule may be uncommitted. The file was still stored through
        that filter, so it needs the same filter to be readable.
        """
        oids = {change.path: change.entry.oid for change in changes if change.entry and change.entry.mode[:3] == "100"}
        new_filters = attributes.filters_of(staging, oids, "--cached")
        for path, name in attributes.filters_of(self._repo.git, oids).items():
            if (
                name in self._config.filters
                and new_filters.get(path) != name
                and (staged := self._new / _os_path(path)).is_file()
            ):
                staged.write_bytes(self._repo.git.raw("cat-file", "--filters", f"--path={_os_path(path)}", oids[path]))

    def _plan_replacements(self, changes: Sequence[TreeChange]) -> dict[str, tuple[str | None, str | None]]:
        """Return the old and the new fingerprint of each file to replace. None stands for no file.

        Raises:
            CheckoutBlockedError: An edit or an untracked file of the user's would be overwritten.
        """
        plan = {}
        for change in changes:
            name = _os_path(change.path)
            before, after = _fingerprint(self._root, name), _fingerprint(self._new, name)
            # Git stages no file that is outside a sparse checkout, or that the index already has.
            if after or (before and not change.entry):
                plan[name] = (before, after)
        if not plan:
            return plan
        tracked, edited = self._tracked_and_edited(changes, plan)
        replaced = {name for name, (before, _) in plan.items() if before and name in tracked}
        blocking = [name for name in replaced if name in edited]
        for name, (_, after) in list(plan.items()):
            if name not in replaced and not after:
                del plan[name]
            elif name not in replaced:
                blocking += self._find_obstacles(name, replaced)
                plan[name] = (None, after)
        if blocking:
            raise _overwrite_error(blocking)
        return plan

    def _tracked_and_edited(
        self, changes: Sequence[TreeChange], plan: Mapping[str, object]
    ) -> tuple[set[str], set[str]]:
        """Return the planned paths that the index tracks, and those that have uncommitted edits."""
        rows = self._git.text("ls-files", "-z", "-v", "--cached", "--modified").split("\0")
        tags = [(row[0], row[2:]) for row in rows if row[2:] in plan]
        edited = {name for tag, name in tags if tag in "Cc"}
        # Git does not look at a file that is marked assume-unchanged or skip-worktree.
        unwatched = {name for tag, name in tags if tag in "hSs" and _fingerprint(self._root, name)}
        for change in changes:
            if (name := _os_path(change.path)) in unwatched:
                is_file = change.previous and not (self._root / name).is_symlink()
                oid = self._git.text("hash-object", "--", name) if is_file else None
                if not change.previous or oid != change.previous.oid:
                    edited.add(name)
        return {name for _, name in tags}, edited

    def _find_obstacles(self, name: str, replaced: set[str]) -> list[str]:
        """Return the user's files, including ignored files, that lie where a new file or its folders must go."""
        for step in map(str, (*reversed(Path(name).parents[:-1]), name)):
            path = self._root / step
            if not os.path.lexists(path):
                return []
            if not _is_folder(path):
                # A file system that ignores case may show a replaced file under another spelling.
                spellings = (other for other in replaced if other.casefold() == step.casefold())
                is_replaced = any(
                    os.path.samestat(path.lstat(), (self._root / spelling).lstat()) for spelling in spellings
                )
                return [] if is_replaced else [step]
        contained = (str(path.relative_to(self._root)) for path in _files_below(self._root / name))
        return [path for path in contained if path not in replaced]

    def _install(self, action: Promote, plan: Mapping[str, tuple[str | None, str | None]]) -> None:
        """Write the journal, swap the files and replace the index (steps 2 and 3)."""
        journal = {"expected": action.expected, "files": {name: after for name, (_, after) in plan.items()}}
        with (partial := self._staging / _PARTIAL).open("w") as file:
            json.dump(journal, file)
            file.flush()
            disk.sync(file.fileno())
        partial.replace(self._journal)
        disk.sync_directory(self._staging)
        for name, (before, after) in plan.items():
            if before and not after:
                self._move_out(name, before)
                self._remove_empty_parents(name)
        for name, (before, after) in plan.items():
            if before and after:
                self._move_out(name, before)
            if after and not self._move_in(self._new, name):
                raise _overwrite_error([name])
        # Git trusts a file's size and time only if the index is younger, and it has not seen these files yet.
        shutil.copystat(self._old_index, self._new_index)
        git = self._config.without_filters(self._repo.git).with_env({"GIT_INDEX_FILE": str(self._new_index)})
        git.raw("update-index", "-q", "--refresh")
        self._new_index.replace(self._index)

    def _move_out(self, name: str, before: str) -> None:
        """Move a file from the checkout into the staging folder, unless the user has just changed it."""
        if _fingerprint(self._root, name) != before:
            raise _overwrite_error([name])
        _move(self._root / name, self._old / name)

    def _move_in(self, source: Path, name: str) -> bool:
        """Move a file into the checkout. Return False if anything but empty folders is in its place."""
        target = folders.path_inside(self._root, name)
        if target and _is_folder(target) and not any(_files_below(target)):
            folders.remove(target)
        if target is None or os.path.lexists(target):
            return False
        _move(source / name, target)
        return True

    def _remove_empty_parents(self, name: str) -> None:
        """Remove the folders that a file has left empty, except the current working directory."""
        with contextlib.suppress(OSError):
            for parent in Path(name).parents[:-1]:
                if not (self._root / parent).samefile(os.curdir):
                    (self._root / parent).rmdir()

    def _move_ref(self, action: Promote, values: Mapping[str, str]) -> None:
        """Update the refs in one transaction (step 4). If git refuses, put the old index back."""
        self._ref_journal.write_bytes(os.fsencode(f"{action.ref} {action.expected} {action.commit}"))
        updates = "".join(f"update {ref} {value}\n" for ref, value in values.items())
        git = self._repo.git.with_env(author_env("Bernstein"))
        code, _, stderr = git.run_unchecked(
            "update-ref", "--no-deref", "-m", "bernstein", "--stdin", stdin=os.fsencode(updates)
        )
        if code < 0:
            raise GitError("update-ref", "it was killed.")
        self._ref_journal.unlink()
        if code and self._repo.resolve(action.ref) != action.commit:
            if self._old_index.exists():
                self._old_index.replace(self._index)
            if "File exists" in stderr or "but expected" in stderr:
                raise LockedError(stderr)
            raise GitError("update-ref", stderr)

    def _recover(self) -> None:
        """Leave the checkout either unchanged, or with all the new files and their index. This is safe to repeat."""
        if self._journal.exists():
            index_is_new = self._old_index.exists() and not self._new_index.exists()
            if not index_is_new:
                self._undo(**json.loads(self._journal.read_bytes()))
            self._journal.unlink()
        if self._ref_journal.exists():
            self._remove_ref_locks(os.fsdecode(self._ref_journal.read_bytes()).split(" "))
        folders.remove(self._staging)
        if self._holds_index_lock():
            self._index_lock.unlink()

    def _undo(self, expected: str, files: dict[str, str | None]) -> None:
        """Put the old files back. The arguments are the fields of the journal."""
        # The user may have staged or committed some of the files meanwhile.
        changed_by_user = set(
            self._repo.git.text("diff-index", "-z", "--cached", "--name-only", expected, "--").split("\0")
        )
        changed_by_user |= {_os_path(change.path) for change in self._repo.diff(expected, self._repo.head())}
        names = [name for name in files if name not in changed_by_user]
        for name in names:
            if partial := folders.path_inside(self._root, str(Path(name).with_name(_PARTIAL))):
                partial.unlink(missing_ok=True)
            if files[name] and _fingerprint(self._root, name) == files[name] and self._was_placed(name):
                _move(self._root / name, self._new / name)
                self._remove_empty_parents(name)
        for name in names:
            if _fingerprint(self._old, name):
                self._move_in(self._old, name)

    def _was_placed(self, name: str) -> bool:
        """Return whether the new file has left the staging folder."""
        return not _fingerprint(self._new, name)

    def _remove_ref_locks(self, journal_fields: Sequence[str]) -> None:
        """Remove the locks that a killed `git update-ref` left. A lock that names another commit is not ours."""
        if len(journal_fields) == 3:
            ref, *commits = journal_fields
            for lock in (self._repo.common_dir / ref, self._git_dir / "HEAD", self._git_dir / "ORIG_HEAD"):
                with contextlib.suppress(FileNotFoundError):
                    if Path(f"{lock}.lock").read_text().strip() in ("", *commits):
                        os.unlink(f"{lock}.lock")


def _os_path(path: str) -> str:
    return os.fsdecode(unescape_path(path))


def _overwrite_error(names: Sequence[str]) -> UserWorkInTheWayError:
    shown = ", ".join(escape_path(os.fsencode(name)) for name in sorted(set(names))[:20])
    return UserWorkInTheWayError(
        f"These files or edits of yours would be overwritten: {shown}. Commit or move them first."
    )


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files_below(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        yield from _files_below(path) if _is_folder(path) else [path]


def _fingerprint(root: Path, name: str) -> str | None:
    """Return a string that changes with the file's type, executable bit or content. Return None if there is no file."""
    path = folders.path_inside(root, name)
    if path is None or not os.path.lexists(path) or _is_folder(path):
        return None
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return f"link {os.readlink(path)}"
    if not stat.S_ISREG(mode):
        return "special"
    with path.open("rb") as file:
        return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _move(source: Path, target: Path) -> None:
    """Move a file so that the target appears whole or not at all, even on another file system."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        (partial := target.with_name(_PARTIAL)).unlink(missing_ok=True)
        shutil.copy2(source, partial, follow_symlinks=False)
        partial.replace(target)
        source.unlink()
