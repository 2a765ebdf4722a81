"""Finds a back end by the name that `--sandbox` takes. A back end is imported only when it is chosen.

To ship a new back end, write its module and add a row to `_SHIPPED`. Other packages add theirs by an entry point.
"""

from importlib import metadata
from typing import NamedTuple, cast

from bernstein.sandbox.protocol import Sandbox, SandboxError
from bernstein.text.display import one_line, suggestion

ENTRY_POINT_GROUP = "bernstein.sandboxes"


class _ShippedBackend(NamedTuple):
    """What must be known about one of our own back ends without importing it."""

    import_path: str
    extra: str | None = None
    """The optional dependency group that the back end needs."""
    configurable_in_airgap: bool = False
    """See `is_configurable_in_airgap`."""


_SHIPPED = {
    "bubblewrap": _ShippedBackend("bernstein.sandbox.bubblewrap:Bubblewrap"),
    "docker": _ShippedBackend("bernstein.sandbox.docker:Docker", extra="docker", configurable_in_airgap=True),
    "kubernetes": _ShippedBackend("bernstein.sandbox.kubernetes.backend:Kubernetes", extra="k8s"),
    "worktree": _ShippedBackend("bernstein.sandbox.unconfined:Unconfined"),
}


def backend_names() -> list[str]:
    """Return the names of the shipped back ends and of those that installed packages add."""
    return sorted({*_SHIPPED, *metadata.entry_points(group=ENTRY_POINT_GROUP).names})


def load_backend(name: str) -> type[Sandbox]:
    """Import and return the back end with this name.

    Another package can neither take the name of a shipped back end nor have the log record its own under another name.

    Raises:
        SandboxError: There is no such back end, it cannot be imported, or its declarations are wrong.
    """
    entry_point = _find_entry_point(name)
    try:
        backend = cast("type[Sandbox]", entry_point.load())
        declared_name = backend.confinement.backend
    except (ImportError, AttributeError) as error:
        if name in _SHIPPED and (extra := _SHIPPED[name].extra):
            remedy = f"In Bernstein's checkout, run: pip install '.[{extra}]'"
            raise SandboxError(f"--sandbox {name} needs the extra `{extra}`. {remedy}") from error
        raise SandboxError(f"--sandbox {name}: {entry_point.value} cannot be loaded: {error}") from error
    if declared_name != name:
        raise SandboxError(f'--sandbox {name}: {entry_point.value} calls itself "{declared_name}". The two must agree.')
    if not hasattr(backend, "capabilities"):
        raise SandboxError(
            f"--sandbox {name}: {entry_point.value} declares no `capabilities`. Upgrade the package that provides it."
        )
    return backend


def is_confining(name: str) -> bool:
    """Return whether the back end with this name can confine files, network and processes."""
    return load_backend(name).confinement.is_complete


def is_configurable_in_airgap(name: str | None) -> bool:
    """Return whether stored configuration may put this back end in place of the default under the airgap profile.

    The back end must confine its commands and keep them on this machine. Any other takes a flag. A plug-in's word is
    not taken for this, and nothing is imported to answer it.
    """
    return name in _SHIPPED and _SHIPPED[name].configurable_in_airgap


def _find_entry_point(name: str) -> metadata.EntryPoint:
    if name in _SHIPPED:
        return metadata.EntryPoint(name, _SHIPPED[name].import_path, ENTRY_POINT_GROUP)
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        return entry_point
    raise SandboxError(f'--sandbox: there is no sandbox "{one_line(name)}". {suggestion(name, backend_names())}')
