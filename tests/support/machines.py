"""A second machine, for restoring on."""

import shutil

from tests.support.project import Project


def new_machine(project, name="new", *, keys=False):
    """A fresh clone with an empty state folder. `trust` is the old machine's trust file."""
    clone = Project(project.base / name, git_init=None)
    clone.git("clone", "-q", "--no-local", str(project.root), ".")
    clone.env |= {key: value for key, value in project.env.items() if key not in clone.env}
    clone.trust = clone.base / "kept-trust.json"
    clone.trust.write_text(project("keys", "export", code=0).out)
    if keys:
        shutil.copytree(project.key_dir, clone.base / "state/bernstein" / project.key_dir.name)
    return clone


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
