"""Notices a model server in the settings of an agent whose settings the gateway does not follow.

Without that, a team that has pointed such an agent at its own server would have its code sent to the vendor's API.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from bernstein.agents.access.usual import AZURE_VARIABLES, OPENAI_URL_VARIABLES
from bernstein.agents.access.variables import OtherProviderError, environment, path_from_variable
from bernstein.agents.settings_files import read_settings_text
from bernstein.evidence.records.manifest import Manifest
from bernstein.gateway.providers.registry import PROVIDERS

_SETTINGS_FILES = {
    "aider": (".aider.conf.yml", ".env"),
    "opencode": ("opencode.json", "opencode.jsonc", "opencode/opencode.json", "opencode/opencode.jsonc"),
    "qwen": (".qwen/settings.json", ".qwen/.env", ".env"),
}
"""Where each program looks, below the project, the home folder or the folder for configuration."""
_SERVER = re.compile(
    r"""^(?![ \t]*+(?:#|//))[^\n]{0,2000}?"""
    r"""(openai-api-base|OPENAI_(?:API_BASE|BASE_URL)|AZURE_API_BASE|"base(?:URL|Url)")[ \t]*+[:=][ \t"']*+[^\s"']""",
    re.MULTILINE,
)


def unfollowed_servers(manifest: Manifest, folder: Path) -> Iterator[OtherProviderError]:
    """Yield an error for each setting that names a server, unless a variable names the one that the gateway calls."""
    assert manifest.provider
    api, variables = PROVIDERS[manifest.provider], environment()
    followed = (*OPENAI_URL_VARIABLES, *AZURE_VARIABLES) if api.name == "openai" else (api.url_variable,)
    if variables.first_set(*followed):
        return
    remedy = f"Set {api.url_variable} to that server, or to {api.default_url} if the code may go there."
    if variables[litellm_variable := f"{api.name.upper()}_API_BASE"]:
        yield OtherProviderError(f"Bernstein cannot follow {litellm_variable}", remedy)
    names = _SETTINGS_FILES.get(Path(manifest.command[0]).name, ()) if manifest.command else ()
    folders = (folder, Path.home(), path_from_variable("XDG_CONFIG_HOME", Path.home() / ".config"))
    for path in (each / name for each in folders for name in names):
        if match := _SERVER.search(read_settings_text(path)):
            yield OtherProviderError(f"{path} names a model server with {match[1]}, which is not followed", remedy)
