"""The back ends, by the name that `--sandbox` takes."""

from bernstein.model.text import suggestion
from bernstein.sandbox.bubblewrap import Bubblewrap
from bernstein.sandbox.protocol import Sandbox, SandboxError
from bernstein.sandbox.unconfined import Unconfined

_BACKENDS: dict[str, type[Sandbox]] = {"bubblewrap": Bubblewrap, "worktree": Unconfined}


def backend_named(name: str) -> type[Sandbox]:
    if name not in _BACKENDS:
        raise SandboxError(f'--sandbox: there is no sandbox "{name}". {suggestion(name, _BACKENDS)}')
    return _BACKENDS[name]
