"""Changes an attempt's launch, so that the agent follows the repository, the user and the administrator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bernstein.agents.customization.host_files import HostFiles
from bernstein.agents.customization.program import Sources
from bernstein.agents.customization.registry import program_of
from bernstein.agents.customization.settings import merge, parse_settings, render_settings
from bernstein.agents.customization.trees import FileTree, FolderTree
from bernstein.agents.launch import Launch
from bernstein.errors import BernsteinError
from bernstein.evidence.records.manifest import Manifest, WhenTrusted
from bernstein.git.workspace.hidden_paths import HiddenPaths


def trusting(manifest: Manifest) -> Manifest:
    """Return the manifest of an agent that gets the repository's hooks, plugins and MCP servers."""
    changes = manifest.when_trusted or WhenTrusted()
    command = (*(word for word in manifest.command if word not in changes.remove), *changes.add)
    return manifest.model_copy(update={"command": command, "env": manifest.env | changes.env, "set_aside": ()})


def customize(
    launch: Launch,
    manifest: Manifest,
    host: HostFiles,
    *,
    tree: Path,
    project_folder: str,
    tree_path: str,
    home: str,
    is_trusted: bool,
    proxy_env: Mapping[str, str],
    without_keys: Callable[[bytes], bytes],
    checkout: Path | None = None,
    beneath: Sequence[FileTree] = (),
    hidden: HiddenPaths | None = None,
) -> tuple[Launch, list[str]]:
    """Return the launch for the files in this work tree, and the further paths to set aside.

    `tree_path` and `home` are as the sandbox sees them. `without_keys` takes the user's keys out of a file.
    The restrictions in the user's `checkout` hold too, committed or not, and so do those `beneath` any kept work.

    Raises:
        BernsteinError: A restriction cannot be passed on.
    """
    program = program_of(manifest)
    files = FolderTree(tree)
    own_copy = FolderTree(checkout or tree, hidden)
    versions = [own_copy, *beneath]
    restricting = (layer for each in versions for layer in program.restricting_layers(each, files, project_folder))
    layers = [*host.personal, *restricting, *program.project_layers(files, project_folder), *host.managed]
    managed = merge(*(layer.harmless for layer in host.managed), joined=program.joined)
    own_env = {**proxy_env, **launch.env}
    changes = program.changes(
        Sources(
            tree=files,
            project_folder=project_folder,
            tree_path=tree_path,
            home=home,
            layers=layers,
            managed=managed,
            host_files=host.home_files,
            is_trusted=is_trusted,
            own_env=own_env,
            argv=launch.argv,
            checkout=own_copy.root,
            other_versions=versions,
        )
    )

    home_files = {name: without_keys(data) for name, data in host.home_files.items()}
    home_files |= changes.home_files | launch.home_files
    if changes.settings or changes.overrides:
        name = program.home_settings
        own = (
            parse_settings(name, launch.home_files[name].decode(errors="replace")) if name in launch.home_files else {}
        )
        if own is None:
            raise BernsteinError(f"{name} in home_files is malformed, so it cannot take the project's settings.")
        added = parse_settings(name, without_keys(render_settings(name, changes.settings)).decode(errors="replace"))
        home_files[name] = render_settings(name, merge(added or {}, own, changes.overrides))
    argv = [word for word in launch.argv if word not in changes.removed_args]
    end = argv.index("--") if "--" in argv else len(argv)
    argv[end:end] = changes.args
    return replace(launch, argv=tuple(argv), env=changes.env | launch.env, home_files=home_files), changes.set_aside
