"""Refuses a session that cannot work, before anything is spent."""

from bernstein.agents.catalog import built_in
from bernstein.agents.interactive import KNOWN_PROGRAMS, known_interface
from bernstein.errors import UsageError
from bernstein.evidence.records.spec import RunSpec
from bernstein.sandbox.backends import load_backend
from bernstein.scheduler.routing import route


def require_terminal_support(backend: str) -> None:
    """Refuse a sandbox back end that cannot give a command a terminal."""
    if not load_backend(backend).capabilities.gives_terminal:
        raise UsageError(
            f"the sandbox {backend} cannot give an agent a terminal, which a session needs. "
            "Use --sandbox bubblewrap, or run a plan there."
        )


def require_interactive_agents(spec: RunSpec) -> None:
    """Refuse a shipped agent of which only the headless command is known. `auto` passes until it is resolved."""
    name = route(spec, spec.tasks[0]).agent
    if manifest := spec.agents.get(name):
        shipped = built_in().get(manifest.base or name)
        if shipped and shipped.command[1:] == manifest.command[1:] and not known_interface(manifest):
            raise UsageError(
                f'agent "{name}": only its headless command is known. Use one of {", ".join(KNOWN_PROGRAMS)}, or '
                f"write its interactive command in bernstein.yaml, as `agents.{name}.command`."
            )
