"""Decides whether an agent gets a repository's hooks, plugins and MCP servers, and says what it does not get."""

import os
from collections.abc import Iterable, Iterator, Mapping

from bernstein.agents.customization.host_files import HostFiles
from bernstein.agents.customization.registry import program_of
from bernstein.agents.customization.repository_files import MAX_PINNED, RepositoryFiles
from bernstein.agents.logins import value_at
from bernstein.evidence.records.manifest import Manifest
from bernstein.text.display import one_line

MAX_NAMED = 8


def named(names: Iterable[str]) -> str:
    """Return a list for a message, which is cut short if it is long."""
    shown = [one_line(name, 300) for name in names]
    more = f", and {len(shown) - MAX_NAMED} more" if len(shown) > MAX_NAMED else ""
    return ", ".join(shown[:MAX_NAMED]) + more


def _with_keys(files: Mapping[str, list[str]]) -> str:
    return named(f"{path} ({named(keys)})" if keys else path for path, keys in files.items())


def why_never_trusted(manifest: Manifest, files: RepositoryFiles, host: HostFiles) -> str | None:
    """Return the reason why no pin would turn this agent's programs on, if there is one."""
    program = program_of(manifest)
    if program.keeps_to_gateway and not manifest.when_trusted:
        return "its manifest has no `when_trusted`"
    if len(files.programs) > MAX_PINNED:
        return f"they are more than {MAX_PINNED} files"
    if path := files.provider_choice():
        return f"{one_line(path)} chooses a model provider"
    for layer in host.managed:
        keys = (os.path.basename(layer.name), *layer.others, *(key for key, value in layer.harmless.items() if value))
        if program.limits_on_programs and (key := next(filter(program.limits_on_programs.fullmatch, keys), None)):
            return f"your administrator limits them with {one_line(key)} in {os.path.dirname(layer.name)}"
    return None


def is_trusted(manifest: Manifest, files: RepositoryFiles, host: HostFiles, pins: Mapping[str, str]) -> bool:
    """Return whether the commit has programs for this agent, and each of their files is pinned as it is."""
    return bool(pins and files.programs) and not files.unpinned(pins) and not why_never_trusted(manifest, files, host)


def notices(manifest: Manifest, files: RepositoryFiles, host: HostFiles, pins: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each kind of thing that the plain agent would follow, and that this agent does not get."""
    if is_trusted(manifest, files, host, pins):
        if ignored := files.never_followed():
            yield f"even under trust, these take no effect: {_with_keys(ignored)}"
    elif files.held_back:
        remedy = "To turn them on inside the sandbox, read them, and before a run: bernstein trust"
        if reason := why_never_trusted(manifest, files, host):
            remedy = f"Trust cannot turn them on, since {reason}"
        elif pins.keys() & files.programs.keys():
            remedy = f"Changed since you trusted them: {named(files.unpinned(pins))}. {remedy}"
        yield f"these are held back, since they can start programs: {_with_keys(files.held_back)}. {remedy}"
    if mode := program_of(manifest).read_only_mode:
        layers = [*host.personal, *files.settings(), *host.managed]
        if names := dict.fromkeys(each.name for each in layers if value_at(each.harmless, mode[0]) == mode[1]):
            yield (
                f'{mode[0]} = "{mode[1]}" in {named(names)} takes no effect, so the agent can write and its work can '
                "land. To forbid that, give the step: read_only: true"
            )
    followed = program_of(manifest).read_by_gateway
    unapplied = {
        layer.name: [key for key in layer.others if not (followed and followed.fullmatch(key))]
        for layer in host.managed
    }
    if unapplied := {name: keys for name, keys in unapplied.items() if keys}:
        yield f"these settings of your administrator's do not apply inside the sandbox: {_with_keys(unapplied)}"
    if host.left_out:
        yield f"these stay outside, since they declare programs or link to another file: {named(host.left_out)}"
