"""Turns resolved options into the environment that a run records, and that the policy judges."""

from bernstein.config.options import RunOptions
from bernstein.engine.preflight import decryption
from bernstein.evidence.records.environment import PERSONAL_INSTRUCTIONS, Confinement, RecordedEnvironment


def describe_environment(
    options: RunOptions, confinement: Confinement, *, shows_untracked: bool
) -> RecordedEnvironment:
    """Return the part of the recorded environment that needs no sandbox, agent or key, and so a dry run knows too."""
    private_data = {
        "repository": not options.public_repository,
        "mounts": bool(options.mounts),
        "untracked files": shows_untracked,
        decryption.PRIVATE_DATA: options.decrypts,
        PERSONAL_INSTRUCTIONS: options.personal_instructions,
    }
    indexes = tuple(rule for rule in options.allow_index if rule != "none")
    return RecordedEnvironment(
        profiles=options.profiles,
        sandbox=confinement,
        allow_network=options.allow_network,
        allow_index=indexes,
        agents_read_indexes=bool(indexes),
        mounts=options.mounts,
        trusted=options.trusted,
        private=tuple(kind for kind, is_readable in private_data.items() if is_readable),
        trifecta_exception=options.trifecta_exception,
    )
