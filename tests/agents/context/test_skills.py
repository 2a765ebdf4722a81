import secrets
import string

import pytest

from bernstein.agents.context import skills
from bernstein.git.repository import Repository
from tests.support.project import step

SHIPPED = ["fixing-failures", "refactoring", "safe-input-handling", "writing-tests"]
FOLDER = ".agents/skills/release"
RELEASE = "---\nname: release\ndescription: Cut a release. Use for a new version.\n---\nBump the okapi number.\n"


def objects(project, files):
    for name, data in files.items():
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    project.git("add", "-A")
    project.git("commit", "-qm", "Skills")
    repo = Repository.open(project.root)
    return skills.read_skill_catalog(repo, repo.entries("HEAD", sizes=True))


@pytest.mark.slow
def test_a_prompt_holds_only_the_index_and_the_agent_reads_the_rest_in_its_sandbox(project):
    project.commit({f"{FOLDER}/SKILL.md": RELEASE, f"{FOLDER}/scripts/bump.sh": "echo bumped\n"})
    reading = [
        "cat ~/.bernstein/skills/safe-input-handling/references/sinks.md > reference",
        "sh ~/.bernstein/skills/fixing-failures/scripts/repeat.sh 3 mkdir once > script",
        f"sh {FOLDER}/scripts/bump.sh > own",
    ]
    project.run(step("a", *reading) | {"title": "Release a new version: bump the number"})
    prompt, listed = project.output("a", "prompt"), project.json("skills", "list")
    assert [skill["name"] for skill in listed] == sorted([*SHIPPED, "release"])
    assert all(f"\n- {skill['path']}/SKILL.md: {skill['description']}\n" in prompt for skill in listed)
    assert ("okapi" in prompt, "echo bumped" in prompt, "Shrink it" in prompt) == (False, False, False)
    assert project.read("reference") == project("skills", "show", "safe-input-handling", "--reference", "sinks.md").out
    assert (project.read("script").endswith("2 of 3 runs failed.\n"), project.read("own")) == (True, "bumped\n")
    recorded = project.json("lineage", "show")[0]["inputs"]["skills"]
    assert [one["sha256"] for one in recorded] == [skill["sha256"] for skill in listed]
    project.verify()


@pytest.mark.slow
def test_a_projects_skill_replaces_a_shipped_one_and_the_settings_turn_all_off(project):
    project.commit({".bernstein/skills/refactoring/SKILL.md": "---\nname: refactoring\ndescription: Ours.\n---\n"})
    project.run(step("a", "ls ~/.bernstein/skills > a"))
    assert "- .bernstein/skills/refactoring/SKILL.md: Ours.\n" in project.output("a", "prompt")
    assert project.read("a").split() == [name for name in SHIPPED if name != "refactoring"]
    project.configure(context="off")
    project.run(step("b", "ls ~/.bernstein/skills > b; true"))
    assert ("## Skills" in project.output("b", "prompt"), project.read("b")) == (False, "")


def test_the_shipped_skills_keep_to_the_specification(project):
    files = {f".agents/{path.removeprefix('.bernstein/')}": data for path, data in skills.shipped_files().items()}
    found = objects(project, files)
    assert (list(found.skills), found.notes) == (SHIPPED, [])
    assert {skill.source.kind for skill in found.skills.values()} == {"skill"}


@pytest.mark.parametrize(
    "saved",
    [
        RELEASE.replace("\n", "\r\n").encode("utf-8-sig"),
        RELEASE.encode("utf-16"),
        RELEASE.replace("name:", "argument-hint: [version] [channel]\nname:"),
        "\n" + RELEASE.replace("---\n", "---  \n"),
        RELEASE.replace("Cut a release. ", ">-\n  Cut a release.\n  "),
        RELEASE.replace("name:", "license: MIT\nallowed-tools: Bash(git:*) Read\nmetadata:\n  version: 1.0\nname:"),
    ],
)
def test_a_skill_reads_the_same_however_it_was_saved(project, saved):
    found = objects(project, {f"{FOLDER}/SKILL.md": saved})
    assert (found.skills["release"].description, found.notes) == ("Cut a release. Use for a new version.", [])


def test_slips_are_forgiven_and_a_bad_pack_is_left_out_with_its_cause(project):
    token = "AKIA" + "".join(secrets.choice(string.ascii_uppercase) for _ in range(16))
    (project.root / ".agents/skills/linked").mkdir(parents=True)
    (project.root / ".agents/skills/linked/more").symlink_to("../../../README")
    packs = {
        "colon": ("---\nname: colon\ndescription: Use when: asked\n---\n", None, True),
        "misnamed": (RELEASE, "should say `name: misnamed`", True),
        "Upper": (RELEASE, "lower-case", True),
        "wordy": (f"---\nname: wordy\ndescription: {'word ' * 300}\n---\n", "1024", True),
        "bare": ("# No front matter\n", "no front matter", False),
        "silent": ("---\nname: silent\n---\n", "no description", False),
        "broken": ("---\nname: [broken\ndescription: x\n---\n", "SKILL.md:2: not valid YAML", False),
        "manual": (RELEASE.replace("name:", "disable-model-invocation: true\nname:"), "disable-model", False),
        "leaky": (RELEASE + token, "SKILL.md:6: it holds a credential", False),
        "linked": (RELEASE, "symbolic link", False),
        "huge": (RELEASE + "word\n" * 300_000, "over the limit", False),
    }
    files = {f".agents/skills/{name}/SKILL.md": text for name, (text, _, _) in packs.items()}
    found = objects(project, files | {".claude/skills/colon/SKILL.md": packs["colon"][0]})
    for name, (_, note, offered) in packs.items():
        said = "".join(one for one in found.notes if one.startswith(f".agents/skills/{name}/"))
        assert (note in said if note else not said, name in found.skills) == (True, offered), name
    assert (found.skills["colon"].description, len(found.skills["wordy"].description)) == ("Use when: asked", 1024)
    assert "has the same name" in found.notes[-1]
    assert token not in "".join(found.notes)


def test_list_and_show_say_what_is_wrong(project):
    project.write({f"{FOLDER}/SKILL.md": RELEASE})
    assert "not committed" in project("skills", "list", code=0).err
    assert "not committed" in project("skills", "show", "release", code=2).err
    assert 'Did you mean "refactoring"' in project("skills", "show", "refactorng", code=2).err
    assert "has no file" in project("skills", "show", "refactoring", "../writing-tests/SKILL.md", code=2).err
    project.commit({f"{FOLDER}/SKILL.md": RELEASE})
    assert project("skills", "show", "release", code=0).out == RELEASE
    objects(project, {f"{FOLDER}/logo.png": b"\x89PNG\r\n\x1a\n\0\0\x81"})
    assert "Open it with another program" in project("skills", "show", "release", "logo.png", code=2).err
    (project.root / ".claude").symlink_to(".agents")
    assert project("skills", "list", code=0).err == ""


def test_a_bad_skill_stops_no_run_and_is_warned_of(project):
    project.commit({f"{FOLDER}/SKILL.md": "No front matter.\n"})
    assert "1 skill cannot be used" in project.run(step("a", "touch a")).err
