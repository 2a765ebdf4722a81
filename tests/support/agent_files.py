"""Files of the user's and of an administrator's for agents, in scratch folders."""


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def with_managed_files(project, files):
    """Have the project's commands find these in place of what /etc holds."""
    write_files(etc := project.base / "etc", files)
    project.patch(
        "from pathlib import Path\nfrom bernstein.agents.access.variables import SYSTEM_SETTINGS\n"
        f"SYSTEM_SETTINGS[:] = [Path({str(etc)!r}), Path({str(etc / 'none')!r})]"
    )
