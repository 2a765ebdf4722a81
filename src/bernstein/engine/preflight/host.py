"""Everything that can be found wrong before a run starts, and so before it spends."""

import asyncio
import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bernstein.agents.catalog import built_in
from bernstein.agents.installs import missing_programs
from bernstein.agents.logins import login_path
from bernstein.config.sink_variables import sink_key_files
from bernstein.errors import UsageError
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.spec import RunSpec
from bernstein.evidence.records.text import escape_path, one_line
from bernstein.git.repository import Repository
from bernstein.git.untracked_files import Extras
from bernstein.identity.keyring import key_dir, state_home
from bernstein.net.redaction import Redactor
from bernstein.sandbox.backends import backend_named
from bernstein.sandbox.image_contents import Contents
from bernstein.sandbox.protocol import Host, Sandbox
from bernstein.sandbox.toolchains import search_path


@dataclass(frozen=True)
class Ground:
    """The repository at one commit, and a sandbox that is known to start."""

    repo: Repository
    tracked: Collection[str]
    extras: Extras
    sandbox: Sandbox
    commit: str

    @property
    def path(self) -> str:
        return search_path(self.repo.root, self.extras.sources)

    @property
    def image(self) -> Contents | None:
        return self.sandbox.image_contents

    def find(self, program: str) -> str | None:
        return self.image.programs.get(program) if self.image else shutil.which(program, path=self.path)


async def survey(
    repo: Repository, commit: str, spec: RunSpec, backend: str, mounts: Sequence[str], image: str | None = None
) -> Ground:
    make = backend_named(backend)
    entries, indexed = await asyncio.gather(asyncio.to_thread(repo.entries, commit), asyncio.to_thread(repo.indexed))
    repo.refuse_incomplete(entries)
    extras = Extras.find(
        repo, {*entries, *indexed}, spec.shared_dirs, spec.copy_files, native=not make.capabilities.runs_image
    )
    for mount in mounts:
        if not os.path.exists(mount):  # noqa: ASYNC240
            raise UsageError(f"--mount {mount}: there is no such file or folder.")
    guard(repo.root, [*extras.shared_dirs, *extras.copy_files, *(file.path for file in spec.context_files)])
    sandbox = make(
        Host(
            repo.root,
            extras.shared_dirs,
            [*map(Path, mounts)],
            secret_places(),
            spec.quota,
            image,
        )
    )
    await sandbox.probe()
    if sandbox.containers:
        await sandbox.containers.inspect_image(
            [word for one in spec.agents.values() for word in one.command[:1] if word.startswith("/")]
        )
    return Ground(repo, entries, extras, sandbox, commit)


def secret_places() -> list[Path]:
    pairs = [("BERNSTEIN_CLIENT_KEY", "BERNSTEIN_CLIENT_CERT")]
    pairs += [(one.certificate_key_variable, one.certificate_variable) for one in built_in().certified_servers()]
    client_keys = filter(None, (os.environ.get(key) or os.environ.get(certificate) for key, certificate in pairs))
    logins = [login_path(login) for login in built_in().logins()]
    return [state_home(), key_dir(""), *logins, *sink_key_files(), *(Path(key).absolute() for key in client_keys)]


def guard(root: Path, names: Sequence[str]) -> None:
    """The repository's own files name these paths, so none may lead to the keys, the state or the home folder."""
    closed = [path.resolve() for path in (*secret_places(), root / ".git", root / ".sdd/audit", root / ".sdd/runtime")]
    for name in names:
        real = (root / name).resolve()
        if any(real.is_relative_to(path) for path in closed) or any(
            path.is_relative_to(real) for path in (*closed, Path.home().resolve())
        ):
            raise UsageError(
                f'"{one_line(name)}" would show agents the keys, the state or the home folder. Leave it out.'
            )


def refuse_keys(texts: Iterable[bytes], redactor: Redactor) -> None:
    if any(redactor.without_own_keys(text) != text for text in texts):
        raise UsageError(
            "the plan, a ticket, the settings or a context file holds a provider's key, which would reach agents and "
            "the evidence. Take it out: the gateway puts the key into each call itself."
        )


def check_command(name: str, manifest: Manifest, ground: Ground) -> None:
    """That the agent can start in the sandbox."""
    program, root = manifest.command[0], ground.repo.root
    in_image = ground.image is not None and ("/" not in program or program.startswith("/"))
    found = os.path.normpath(root / program) if "/" in program and not in_image else ground.find(program)
    remedy = f"Install it with: {manifest.install}" if manifest.install else ""
    if ground.image:
        image = ground.sandbox.confinement.image_name
        remedy = f"It must be in the image {image}. Make one with: bernstein sandbox build --cli {name}"
    if found and (missing := missing_programs(manifest, ground.find)):
        remedy = remedy or "Install it."
        raise UsageError(f'agent "{name}" needs {one_line(missing[0])}, which was not found. {remedy}')
    if found is None or not (in_image or os.path.isfile(found)):
        remedy = remedy or "Install it, or mend `command`."
        raise UsageError(f'agent "{name}": the program {one_line(program)} was not found. {remedy}')
    # The first argument of an interpreter is its script. Later ones may be anything.
    script = [os.path.normpath(root / word) for word in manifest.command[1:2] if os.path.isfile(root / word)]
    if (second := "".join(manifest.command[1:2])) and not script and re.fullmatch(r"[\w./-]+\.(sh|py|[cm]?js)", second):
        raise UsageError(f'agent "{name}": its script {second} was not found. Mend `command`.')
    for path in map(Path, [found, os.path.realpath(found)] * (not in_image) + script):
        if path.is_relative_to(root):
            inner = escape_path(os.fsencode(path.relative_to(root)))
            supplied = (*ground.extras.shared_dirs, *ground.extras.copy_files)
            if inner not in ground.tracked and not any(f"{inner}/".startswith(f"{other}/") for other in supplied):
                raise UsageError(
                    f'agent "{name}": {inner} is not committed, and agents start from the last commit. Commit it.'
                )
        elif not (ground.image or ground.sandbox.can_see(path)):
            raise UsageError(f'agent "{name}": the sandbox cannot see {path}. Show it with: --mount {path.parent}')
