"""The back ends, by the name that `--sandbox` takes. Each is imported only when it is chosen."""

from importlib import metadata
from typing import cast

from bernstein.evidence.records.text import one_line, suggestion
from bernstein.sandbox.protocol import Sandbox, SandboxError

GROUP = "bernstein.sandboxes"
_SHIPPED = {
    "bubblewrap": "bernstein.sandbox.bubblewrap:Bubblewrap",
    "docker": "bernstein.sandbox.docker:Docker",
    "kubernetes": "bernstein.sandbox.kubernetes:Kubernetes",
    "worktree": "bernstein.sandbox.unconfined:Unconfined",
}
_EXTRAS = {"docker": "docker", "kubernetes": "k8s"}


def backend_names() -> list[str]:
    return sorted({*_SHIPPED, *metadata.entry_points(group=GROUP).names})


def backend_named(name: str) -> type[Sandbox]:
    """No other package can take the name of a shipped one, nor have the log give its own back end another name."""
    own = [metadata.EntryPoint(name, _SHIPPED[name], GROUP)] if name in _SHIPPED else []
    points = own or list(metadata.entry_points(group=GROUP, name=name))
    if not points:
        raise SandboxError(f'--sandbox: there is no sandbox "{one_line(name)}". {suggestion(name, backend_names())}')
    try:
        backend = cast("type[Sandbox]", points[0].load())
        claimed = backend.confinement.backend
    except (ImportError, AttributeError) as error:
        if name in _EXTRAS:
            remedy = f"In Bernstein's checkout, run: pip install '.[{_EXTRAS[name]}]'"
            raise SandboxError(f"--sandbox {name} needs the extra `{_EXTRAS[name]}`. {remedy}") from error
        raise SandboxError(f"--sandbox {name}: {points[0].value} cannot be loaded: {error}") from error
    if claimed != name:
        raise SandboxError(f'--sandbox {name}: {points[0].value} calls itself "{claimed}". The two must agree.')
    return backend
