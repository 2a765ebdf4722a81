"""The back ends, by the name that `--sandbox` takes."""

from collections.abc import Callable

from bernstein.model.text import suggestion
from bernstein.sandbox.bubblewrap import Bubblewrap
from bernstein.sandbox.protocol import Host, Sandbox, SandboxError
from bernstein.sandbox.unconfined import Unconfined

_BACKENDS: dict[str, Callable[[Host], Sandbox]] = {"bubblewrap": Bubblewrap, "worktree": Unconfined}


def backend_named(name: str) -> Callable[[Host], Sandbox]:
    if name not in _BACKENDS:
        raise SandboxError(f'--sandbox: there is no sandbox "{name}". {suggestion(name, _BACKENDS)}')
    return _BACKENDS[name]
