"""In repositories made from a seed, what Bernstein lands and checks out is what plain `git add` and `git merge` give.

Set SAME_AS_GIT_SEEDS to try more seeds than the usual few.
"""

import os
import random
import shutil
import subprocess

import pytest

from bernstein.evidence.records import actions as act
from bernstein.git.filters.content_rules import Conflict
from bernstein.git.landing import candidates, refs
from bernstein.git.repository import Repository
from bernstein.git.workspace import snapshots
from bernstein.git.workspace.untracked_files import UntrackedFiles
from bernstein.git.workspace.work_trees import WorkTrees
from tests.support.permits import permit

SEEDS = int(os.environ.get("SAME_AS_GIT_SEEDS", "24"))
QUICK_SEEDS = 6

PROCESS_FILTER = r"""
read_packet() { IFS= read -r -N4 size || exit 0; data=; [ $size = 0000 ] || IFS= read -r -N$((16#$size - 4)) data; }
read_list() { list=; while read_packet; [ $size != 0000 ]; do list+=$data; done; }
say() { for text; do [ -z "$text" ] || printf '%04x%s' $((${#text} + 4)) "$text"; done; printf 0000; }
read_list; say git-filter-server version=2
read_list; say capability=clean capability=smudge
while read_list; do read_list; say status=success; say "${list~~}"; say; done
"""
RULES = {
    "txt": ["text", "text=auto", "text eol=crlf", "eol=lf", "-text", "merge=union", "binary", "merge=both", ""],
    "log": ["merge=union", "merge=both", "merge=ours", "merge=undefined", "merge=union eol=crlf"],
    "id": ["ident", "ident eol=crlf"],
    "u16": ["working-tree-encoding=UTF-16LE", "working-tree-encoding=UTF-16LE eol=crlf"],
    "key": ["filter=crypt", "filter=crypt -text", "filter=process", "filter=strip", "filter=undefined"],
}
DRIVERS = {
    "filter.crypt.clean": "sh tools/encrypt.sh %f",
    "filter.crypt.smudge": "sed 1d | tr a-z n-za-m",
    "filter.process.process": "bash tools/process.sh",
    "filter.strip.clean": "sed /drop/d",
    "merge.both.driver": "cat %B >> '%A'",
    "merge.ours.driver": "true",
}
SETTINGS = {
    "core.autocrlf": ["true", "input"],
    "core.eol": ["crlf"],
    "core.fileMode": ["false"],
    "core.symlinks": ["false"],
    "merge.default": ["union"],
    "merge.renames": ["false"],
    "merge.renormalize": ["true"],
}
FOLDERS = ["", "sub/", "sub/o dd [1]/"]


def git(root, *args, check=True):
    who = ["-c", "user.name=User", "-c", "user.email=user@example.invalid"]
    done = subprocess.run(["git", *who, *args], cwd=root, capture_output=True, check=False)
    assert not (check and done.returncode), done.stderr
    return None if done.returncode else done.stdout.decode().strip()


def write(root, name, data):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(data)


def encoded(name, lines, ending="\n"):
    return "".join(line + ending for line in lines).encode("utf-16-le" if name.endswith("u16") else "utf-8")


def check_out_afresh(root):
    """As after a clone, with nothing left of how the files were written."""
    for name in git(root, "ls-files", ":!tools").splitlines():
        (root / name).unlink()
    git(root, "checkout", "-q", ".")


def make_repository(rng, root, home):
    """Return the names of its files."""
    git(root.parent, "init", "-q", "--template=", "--initial-branch=main", root.name)
    settings = DRIVERS | {key: rng.choice(values) for key, values in SETTINGS.items() if rng.random() < 0.3}
    places = [root / ".gitattributes", root / ".git/info/attributes", home / ".config/git/attributes"]
    if rng.random() < 0.5:
        places[2], settings["core.attributesFile"] = home / "named", "~/named"
    rules = [(rng.choice(places), f"*.{kind} {rng.choice(choices)}") for kind, choices in RULES.items()]
    rules += [(root / "sub/.gitattributes", f"*.txt {rng.choice(RULES['txt'])}"), (places[0], "*.sh -text")]
    for place, line in rules:
        place.parent.mkdir(parents=True, exist_ok=True)
        with place.open("a") as file:
            file.write(f"{line}\n")
    for key, value in settings.items():
        section, *middle, name = key.split(".")
        title = f'{section} "{middle[0]}"' if middle else section
        config = root / ".git/config" if section == "core" or rng.random() < 0.5 else home / ".gitconfig"
        with config.open("a") as file:
            file.write(f'[{title}]\n{name} = "{value}"\n')
    write(root, "tools/encrypt.sh", b"echo cipher; tr a-z n-za-m\n")
    write(root, "tools/process.sh", PROCESS_FILTER.encode())
    names = [f"{rng.choice(FOLDERS)}f{number}.{kind}" for number in range(2) for kind in RULES]
    for name in names:
        write(root, name, encoded(name, ["$Id$", *(f"{name} {line}" for line in range(6))], rng.choice(["\n", "\r\n"])))
    git(root, "add", "--all")
    git(root, "commit", "-qm", "Base")
    check_out_afresh(root)
    return names


def random_change(rng, side, names, shared):
    """Return a function that makes the change in a folder. Both sides edit the `shared` file."""
    steps = [("append", shared)]
    others = rng.sample([name for name in names if name != shared], 3)
    steps += [(rng.choice(["append", "rewrite", "delete", "move", "chmod"]), name) for name in others]
    steps += [("rewrite", f"{rng.choice(FOLDERS)}{side}.{kind}") for kind in rng.sample(list(RULES), 3)]
    steps += [(rng.choice(["link", "rule", "chmod"]), steps[-1][1])]
    ending, rule = rng.choice(["\n", "\r\n"]), rng.choice(["filter=crypt", "text", "eol=crlf"])

    def apply(root):
        for kind, name in steps:
            path = root / name
            match kind:
                case "append":
                    write(root, name, path.read_bytes() + encoded(name, [f"added by {side}"], ending))
                case "rewrite":
                    write(root, name, encoded(name, [f"new by {side}", "drop this", "$Id: stale $"], ending))
                case "delete":
                    path.unlink()
                case "move":
                    path.rename(path.with_name(f"moved-{path.name}"))
                case "chmod":
                    path.chmod(0o755)
                case "link":
                    (root / f"{side}-link").symlink_to(name)
                case "rule":
                    write(root, f"{side}/.gitattributes", f"*.new {rule}\n".encode())
                    write(root, f"{side}/file.new", f"under a new rule{ending}".encode())

    return apply


def by_plain_git(root, changes):
    """Return the tree of each change, and the tree after each merge, which is None for a conflict."""
    for number, change in enumerate(changes):
        git(root, "checkout", "-qb", f"side{number}")
        change(root)
        git(root, "add", "--all")
        git(root, "commit", "-qm", "Change")
        git(root, "checkout", "-qf", "main")
        check_out_afresh(root)
    trees = git(root, "rev-parse", "side0^{tree}", "side1^{tree}").split()
    git(root, "merge", "side0")
    if git(root, "-c", "merge.directoryRenames=false", "merge", "--no-edit", "side1", check=False) is None:
        return trees, None
    return trees, git(root, "rev-parse", "HEAD^{tree}")


def by_bernstein(root, folder, changes):
    repo = Repository.open(root)
    work_trees, base = WorkTrees(repo, folder, UntrackedFiles(root, (), ()), bytes), repo.head()
    work_trees.content.on_decrypted = lambda shown, stored: None
    tip, trees = base, []
    for number, change in enumerate(changes):
        work_trees.check_out(tree := work_trees.tree(str(number)), base, None, "agent", {})
        change(tree.files)
        collect = act.Collect(task="t", attempt=1, base=base, ref=f"refs/bernstein/attempts/{number}")
        commit = snapshots.snapshot(work_trees, permit(collect), tree, "Change", "agent", lambda *_: [], ()).commit
        trees.append(repo.tree_and_parents(commit)[0])
        built = candidates.merge(work_trees, permit(act.Merge(task="t", attempt=1, onto=tip, change=commit)), "Merge")
        if isinstance(built, Conflict):
            return trees, None
        tip = built.commit
    promote = act.Promote(ref="refs/heads/main", expected=base, commit=tip)
    assert refs.promote(permit(promote), work_trees.content.config) is None
    return trees, git(root, "rev-parse", "HEAD^{tree}")


def files_in(root):
    paths = (path for path in root.rglob("*") if path.relative_to(root).parts[0] != ".git" and not path.is_dir())
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in paths
    }


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[] if seed < QUICK_SEEDS else [pytest.mark.slow]) for seed in range(SEEDS)]
)
def test_what_lands_is_what_plain_git_gives(seed, tmp_path, monkeypatch):
    rng, ours, twin, home = random.Random(seed), tmp_path / "100% 'ours'", tmp_path / "twin", tmp_path / "home"
    home.mkdir()
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    for name, value in {"HOME": str(home), "PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}.items():
        monkeypatch.setenv(name, value)
    names = make_repository(rng, ours, home)
    shutil.copytree(ours, twin, symlinks=True)
    shared = rng.choice([name for name in names if name.endswith((".log", ".txt"))])
    # Mostly apart, so that most merges succeed.
    changes = [random_change(rng, "left", names[:6], shared), random_change(rng, "right", names[5:], shared)]

    expected = by_plain_git(twin, changes)
    assert by_bernstein(ours, tmp_path / "workshop", changes) == expected
    if expected[1]:
        assert files_in(ours) == files_in(twin)
        assert git(ours, "status", "--porcelain") == git(twin, "status", "--porcelain")
