"""Publishing a run: push its commits and its evidence, then open or update its one pull request."""

from dataclasses import dataclass

from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.records.pulls import EditPull, Pull
from bernstein.features.forges.protocol import Forge, NewPullRequest, PullRequest, PullRequestEdit
from bernstein.features.forges.pull_history import TrackedPull, tracked_pull_for_branch
from bernstein.features.forges.remote import ForgeRemote
from bernstein.features.forges.verified_run import VerifiedRun, load_verified_run
from bernstein.git.evidence_refs import evidence_ref
from bernstein.git.filters.user_config import UserConfig
from bernstein.git.lfs.store import is_used_by
from bernstein.git.remotes.lfs_upload import lfs_server
from bernstein.lineage.loading import load_runs
from bernstein.log.store import Store
from bernstein.net.client import Client
from bernstein.reports.pull_request import section, title_of, with_our_section
from bernstein.reports.summary import Summary
from bernstein.system.locks import lock_directory
from bernstein.text.display import one_line, short_ref


@dataclass(frozen=True)
class PublishOptions:
    """The flags of `bernstein pr`. A field that is None keeps its value, or gets a default in a new pull request."""

    base: str | None = None
    title: str | None = None
    draft: bool = False
    push: bool = True


@dataclass(frozen=True)
class PublishedPull:
    """The result of publishing a run. Its fields are the output of `pr --json`."""

    number: int
    url: str
    created: bool
    branch: str
    commit: str

    def __str__(self) -> str:
        return f"{'Opened' if self.created else 'Updated'} {self.url}"


async def check_access(remote: ForgeRemote) -> None:
    """Check that both the forge and the git remote answer, before a run spends anything.

    Raises:
        UsageError: One of them cannot be reached or refuses our credentials, or LFS objects could not be uploaded.
    """
    if (config := UserConfig.read(remote.git.repo)).lfs:
        server = lfs_server(remote.git, config)
        if is_used_by(config.repo, config.repo.head()):
            remote.require_lfs_upload_allowed(server)
    try:
        async with remote.connect("check access", remote.forge.repository) as client:
            await remote.forge.default_branch(client)
        await remote.fetch("bernstein")
    except BernsteinError as error:
        raise UsageError(f"no pull request could be opened: {error}") from error


def describe_branch(store: Store, run: VerifiedRun, tracked: TrackedPull | None, fetch_from: str = "origin") -> str:
    """Return our section of the pull request's description, covering every run that the branch holds."""
    run_id = run.summary.state.run_id
    earlier_ids = tracked.run_ids if tracked else []
    run_ids = list(dict.fromkeys([*earlier_ids, run_id]))
    if len(run_ids) > 1:
        loaded = load_runs(store, store.own_trust_root(), run_ids)[0]
        summaries = [Summary(loaded.history(name).state, loaded.blobs) for name in run_ids]
    else:
        summaries = [run.summary]
    latest = run if run_ids[-1] == run_id else load_verified_run(store.root, run_ids[-1])
    return section(summaries, run.branch, latest.checkpoint, fetch_from)


async def publish_run(remote: ForgeRemote, run: VerifiedRun, options: PublishOptions) -> PublishedPull:
    """Push a run, open or update its pull request, and record that the pull request is ours.

    It is safe to call again after a failure. A lock keeps two processes from publishing at once.
    """
    store = Store(remote.git.repo.root)
    with lock_directory(store.make_external_folder("pulls"), write=True):
        return await _publish_locked(store, remote, run, options)


async def _publish_locked(
    store: Store, remote: ForgeRemote, run: VerifiedRun, options: PublishOptions
) -> PublishedPull:
    forge = remote.forge
    state = run.summary.state
    subject = f"{forge.repository} {run.branch}"
    tracked = tracked_pull_for_branch(store, run.branch)
    if tracked and not _is_in_repository(tracked.pull, remote):
        tracked = None

    pull: PullRequest | None
    async with remote.connect("find pull request", subject) as client:
        base = await _choose_base(forge, client, options.base, short_ref(state.start.target))
        if tracked:
            pull = await forge.get_pull(client, tracked.pull.number)
        else:
            pull = await forge.find_pull(client, run.branch)
    if pull and not pull.is_open:
        raise BernsteinError(f"{one_line(pull.url)} is closed, so nothing was sent. Reopen it to update it.")

    await _push_run(remote, run, push=options.push)

    our_section = describe_branch(store, run, tracked, forge.fork_url or "origin")
    created = False
    if not pull:
        new = NewPullRequest(run.branch, base, options.title or title_of(run.summary), our_section, options.draft)
        async with remote.connect("open pull request", subject, writes=True) as client:
            pull, created = await forge.create_pull(client, new)
    if not created:
        await _update_pull(remote, pull.number, our_section, options)

    if not tracked or tracked.closed or state.run_id not in tracked.run_ids:
        await _track_pull(remote, pull.number, run)
    return PublishedPull(pull.number, one_line(pull.url, 500), created, run.branch, state.tip)


def _is_in_repository(pull: Pull, remote: ForgeRemote) -> bool:
    return pull.api == remote.api_address and pull.repository.lower() == remote.forge.repository.lower()


async def _choose_base(forge: Forge, client: Client, requested: str | None, starting_branch: str) -> str:
    """Return the requested base. With none, return the run's starting branch if the forge has it, or the default."""
    default = await forge.default_branch(client)
    base = requested or starting_branch
    if base == default or (base != "HEAD" and await forge.has_branch(client, base)):
        return base
    if requested:
        raise UsageError(f'--base: {forge.repository} has no branch "{one_line(requested)}". Push it, or name another.')
    return default


async def _push_run(remote: ForgeRemote, run: VerifiedRun, *, push: bool) -> None:
    """Push the run's branch and evidence. Without `push`, only check that the remote has the run's commits."""
    state = run.summary.state
    repo = remote.git.repo
    remote_tip = await remote.fetch(run.branch)
    already_pushed = remote_tip is not None and repo.is_ancestor(state.tip, remote_tip)
    commits_by_ref = {evidence_ref(state.run_id): run.evidence_commit}
    if not already_pushed:
        if not push:
            raise UsageError(
                f"--no-push: {remote.git.name} lacks the run's commits on {run.branch}. Leave the flag out."
            )
        if state.spec.fixes:
            # If a person dropped commits or deleted the branch, even a push without force would bring them back.
            has_moved = remote_tip != state.start.base
        else:
            has_moved = remote_tip is not None and not repo.is_ancestor(remote_tip, state.tip)
        if has_moved:
            raise BernsteinError(
                f"{run.branch} has moved on {remote.git.name}, and Bernstein never force-pushes. "
                f"Run {state.run_id} stays on the local branch {short_ref(state.start.branch)}. Merge it by hand."
            )
        commits_by_ref[f"refs/heads/{run.branch}"] = state.tip
    if push:
        await remote.push(f"{run.branch} {state.tip} evidence {run.evidence_commit}", commits_by_ref)


async def _update_pull(remote: ForgeRemote, number: int, our_section: str, options: PublishOptions) -> None:
    """Replace our section of the description and apply the options, sending only the fields that change."""
    async with remote.connect("update pull request", f"{remote.forge.repository}#{number}", writes=True) as client:
        # Read at the last moment, because the forge cannot refuse a write that would undo a person's newer edit.
        current = await remote.forge.get_pull(client, number)
        edit = PullRequestEdit(
            body=_if_changed(with_our_section(current.body, our_section), current.body),
            title=_if_changed(options.title, current.title),
            base_branch=_if_changed(options.base, current.base_branch),
        )
        if edit != PullRequestEdit():
            await remote.forge.update_pull(client, number, edit)


def _if_changed(new: str | None, current: str) -> str | None:
    return None if new == current else new


async def _track_pull(remote: ForgeRemote, number: int, run: VerifiedRun) -> None:
    """Record in the log that the pull request holds this run, which is what lets autofix watch it."""
    pull = Pull(
        api=remote.api_address,
        repository=remote.forge.repository,
        number=number,
        remote=remote.git.name,
        branch=run.branch,
    )
    action = EditPull(kind="track_pull", pull=pull, run=run.summary.state.run_id)
    async with remote.connections.operator_gate().effect(action) as permit:
        permit.redeem()
