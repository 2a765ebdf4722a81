"""Checks that the settings `env` and `services` can be honoured on this machine, before anything is spent."""

import os
from collections.abc import Callable

from bernstein.config.options import RunOptions
from bernstein.engine.preflight.credentials import redactor_for
from bernstein.engine.project_environment.environment import ProjectEnvironment
from bernstein.engine.project_environment.variables import Variables
from bernstein.errors import UsageError
from bernstein.evidence.records.project_environment import EnvironmentSettings, ValuePart
from bernstein.evidence.records.spec import RunSpec
from bernstein.gateway.providers.registry import KEY_VARIABLES, PROVIDERS
from bernstein.sandbox.backends import load_backend

_GATEWAY_VARIABLES = (*KEY_VARIABLES, *(provider.url_variable for provider in PROVIDERS.values()))


def load_project_environment(
    spec: RunSpec, read_blob: Callable[[str], bytes], options: RunOptions
) -> ProjectEnvironment:
    """Return the run's variables and services.

    Raises:
        UsageError: A variable would lead past the gateway or cannot be read, or the sandbox cannot hold services.
    """
    settings = EnvironmentSettings.of_run(spec, read_blob)
    if settings.services and not load_backend(options.sandbox).confinement.processes:
        raise UsageError(
            f"`services` cannot be used with --sandbox {options.sandbox}, where all agents and checks share this "
            "machine's ports with your own servers. Use --sandbox bubblewrap or docker. Or start the server yourself, "
            "and give its address under `env`."
        )
    for name in settings.env:
        if name in _GATEWAY_VARIABLES or name.startswith("CLAUDE_CODE_USE_"):
            raise UsageError(
                f"env cannot set {name}, which decides where an agent's model calls go. "
                f"If your tests need it, begin their command with {name}=VALUE."
            )
    for name, part in settings.operator_parts():
        _check_operator_variable(name, part, spec, options)
    return ProjectEnvironment(Variables(settings.env), settings.services, folder=spec.project_folder)


def _check_operator_variable(reader: str, part: ValuePart, spec: RunSpec, options: RunOptions) -> None:
    """Check a variable of the operator's that `env` reads: it needs trust, must be set, and may hold no model key."""
    name = part.text
    value = os.fsencode(os.environ.get(name, ""))
    if not options.trusted:
        raise UsageError(f"env.{reader} reads ${name}. Read the settings, then: bernstein trust")
    own_keys = redactor_for(spec, with_shared_variables=False)
    if name in KEY_VARIABLES or name.startswith("BERNSTEIN_") or own_keys.without_keys(value) != value:
        raise UsageError(f"env.{reader} asks for ${name}, which never enters a sandbox. Give it a key of its own.")
    if not value and part.default is None:
        raise UsageError(f"env.{reader} needs ${name}. Set it, or write ${{{name}:-}} if it may be empty.")
