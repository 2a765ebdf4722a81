"""Refuses a run if a project's files choose a provider that the user's own configuration does not.

The plain agent would follow those files. The gateway must not, since a repository could then have the user's key sent
to any server. Ignoring them would send the code to the vendor's own API instead of the one that the team chose.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bernstein.agents.access.resolve import runs_vendors_program
from bernstein.agents.access.variables import OtherProviderError, Variables, environment, load_settings, table, texts
from bernstein.evidence.records.manifest import Manifest
from bernstein.text.display import one_line
from bernstein.text.jsonc import json_with_comments
from bernstein.text.toml import bounded_toml

_CLAUDE_SERVER = re.compile(r"ANTHROPIC_(\w+_)?BASE_URL|ANTHROPIC_(FOUNDRY_RESOURCE|VERTEX_PROJECT_ID)|CLOUD_ML_REGION")
_AWS_ACCOUNT = re.compile(r"AWS_(REGION|PROFILE)")


def find_project_choice(manifest: Manifest, folder: Path | None) -> OtherProviderError | None:
    """Return the error for the first setting in the project's folder that the gateway would not follow, if any."""
    if folder is None or manifest.server or manifest.provider is None:
        return None
    if not runs_vendors_program(manifest):
        from bernstein.agents.access.other_programs import unfollowed_servers

        return next(unfollowed_servers(manifest, folder), None)
    choices = {"anthropic": _claude_choices, "openai": _codex_choices, "gemini": _gemini_choices}
    return next(choices[manifest.provider](folder), None)


def _not_followed(setting: str, path: Path, remedy: str) -> OtherProviderError:
    # The value is not shown, since an address may hold a password.
    problem = (
        f"{path} chooses the model provider with {setting}, and Bernstein takes no provider from a project's files"
    )
    return OtherProviderError(problem, f"Check the values there, and then {remedy}.")


def _claude_choices(folder: Path) -> Iterator[OtherProviderError]:
    from bernstein.agents.access import anthropic_clouds, claude

    own = claude.variables_with(claude.own_settings())
    # The administrator's settings outrank the local ones, which outrank the shared ones, and all outrank the user's.
    outranked = set(table(claude.merged_settings(claude.managed_files()), "env"))
    for path in (folder / ".claude/settings.local.json", folder / ".claude/settings.json"):
        given = texts(table(load_settings(path, json_with_comments), "env"))
        project = Variables({name: value for name, value in given.items() if name not in outranked})
        outranked |= given.keys()
        switches = list(filter(project.is_on, (*anthropic_clouds.CLOUDS, *claude.UNSUPPORTED_SWITCHES)))
        values = project.matching(_CLAUDE_SERVER)
        if any(each.is_on(f"CLAUDE_CODE_USE_{name}") for each in (own, project) for name in ("BEDROCK", "MANTLE")):
            values |= project.matching(_AWS_ACCOUNT)
        differing = [name for name, value in values.items() if value.rstrip("/") != own[name].rstrip("/")]
        if names := [name for name in switches if not own.is_on(name)] + differing:
            yield _not_followed(one_line(", ".join(names)), path, "export those variables")


def _codex_choices(folder: Path) -> Iterator[OtherProviderError]:
    from bernstein.agents.access import codex

    path = folder / ".codex/config.toml"
    config, own = load_settings(path, bounded_toml), codex.own_config()
    config |= table(config, "profiles", config.get("profile"))
    name = config.get("model_provider")
    own_url = texts(own).get("openai_base_url") or environment()["OPENAI_BASE_URL"]
    if name and name not in ("openai", own.get("model_provider")):
        url = str(table(config, "model_providers", name).get("base_url"))
        if url.rstrip("/") != environment()["OPENAI_BASE_URL"].rstrip("/"):
            yield _not_followed(f'model_provider = "{one_line(str(name), 60)}"', path, "copy them to your config.toml")
    elif (url := texts(config).get("openai_base_url", "")) and url.rstrip("/") != own_url.rstrip("/"):
        yield _not_followed("openai_base_url", path, "copy it to your config.toml")


def _gemini_choices(folder: Path) -> Iterator[OtherProviderError]:
    from bernstein.agents.access import gemini

    own, own_auth_type = gemini.own_variables(), gemini.own_auth_type()
    is_on_vertex = gemini.uses_vertex(own, own_auth_type)
    path = folder / ".gemini/settings.json"
    auth_type = gemini.auth_type_in([path])
    if auth_type in gemini.UNSUPPORTED_AUTH_TYPES or (auth_type == "vertex-ai" and not is_on_vertex):
        yield _not_followed(f'the sign-in "{auth_type}"', path, "set GOOGLE_GENAI_USE_VERTEXAI=true")
    # Gemini CLI loads the first of these files that exists, and its settings override that file's choice of a cloud.
    candidates = (each / name for each in (folder, *folder.parents) for name in gemini.ENV_FILES)
    if env_file := next(filter(os.path.isfile, candidates), None):
        project = Variables(gemini.read_env_file(env_file))
        names = [
            name for name in ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL") if project[name] and not own[name]
        ]
        if not (auth_type or own_auth_type or is_on_vertex):
            names += filter(project.is_on, ("GOOGLE_GENAI_USE_VERTEXAI", "GEMINI_CLI_USE_COMPUTE_ADC"))
        if names:
            yield _not_followed(", ".join(names), env_file, "export those variables")
