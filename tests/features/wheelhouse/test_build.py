"""The real pip, with a folder of small wheels as its only index."""

import hashlib
import json

import pytest
from packaging.markers import Marker

from bernstein.errors import UsageError
from bernstein.features.wheelhouse.build import BuildOptions, build
from bernstein.features.wheelhouse.lock import read_lock
from bernstein.features.wheelhouse.target import Target
from tests.features.wheelhouse.bench import CHECKOUT, contents, make_key, make_wheel, sbom_errors

ARM = ("--python", "3.13", "--platform", "manylinux_2_28_aarch64")


def pin(wheel):
    name, version = wheel.name.split("-")[:2]
    return f"{name}=={version} \\\n    --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}\n"


def test_a_build_follows_the_targets_markers_and_tags_and_never_takes_our_name_from_the_index(operator_gate):
    own = make_wheel(
        operator_gate.root,
        "bernstein",
        "0.1",
        "License-Expression: Apache-2.0",
        "Requires-Dist: Native[fast]; platform_machine == 'aarch64' and python_version >= '3.13'",
        "Requires-Dist: absent; platform_machine == 'x86_64' or python_version < '3.13' or extra == 'all'",
    )
    fields = ("Requires-Dist: leaf<2; extra == 'fast'", "Requires-Dist: bernstein", "License: Its own terms")
    native = make_wheel(operator_gate.index, "native", "1.0", *fields, tag="cp313-cp313-manylinux2014_aarch64")
    for tag in ("cp313-cp313-manylinux_2_34_aarch64", "cp311-cp311-manylinux_2_17_x86_64"):
        make_wheel(operator_gate.index, "native", "2.0", tag=tag)
    leaf = make_wheel(operator_gate.index, "leaf")
    make_wheel(operator_gate.index, "leaf", "2.0")
    make_wheel(operator_gate.index, "bernstein", "9.0")
    make_key(operator_gate.root, "vendor")
    operator_gate.write({"tools.tar": "tools"})

    built = operator_gate.json(
        "wheelhouse", "build", "--source", own, "--output", "wheelhouse", "--include", "tools.tar", *ARM
    )

    assert [wheel["name"] for wheel in built["wheels"]] == [own.name, leaf.name, native.name]
    assert (built["locked"], built["files"][-1]["name"]) == (False, "tools.tar")
    operator_gate("wheelhouse", "sign", "wheelhouse", "--key", "vendor.key", code=0)
    assert operator_gate.check_by_hand().stdout.endswith("VERIFIED\n")
    assert not any(str(operator_gate.base).encode() in data for data in contents(operator_gate.house).values())
    text = operator_gate.read("wheelhouse/sbom.cdx.json")
    assert sbom_errors(text) is None
    assert sbom_errors(text.replace("SHA-256", "SHA-257")) is not None
    sbom = json.loads(text)
    assert sbom["metadata"]["component"]["purl"] == "pkg:generic/bernstein@0.1"
    assert [part["hashes"][0]["content"] for part in sbom["components"]] == [w["sha256"] for w in built["wheels"][1:]]
    graph = {edge["ref"]: edge["dependsOn"] for edge in sbom["dependencies"]}
    assert graph == {"bernstein": ["native"], "native": ["bernstein", "leaf"], "leaf": []}


def test_only_the_extras_that_are_named_come_along_and_an_unknown_one_is_refused(operator_gate):
    needs = {"s3": "store", "k8s": "cluster", "slack": "chat"}
    fields = [f"Provides-Extra: {name}\nRequires-Dist: {need}; extra == '{name}'" for name, need in needs.items()]
    command = ("wheelhouse", "build", "--source", make_wheel(operator_gate.root, "bernstein", "0.1", *fields), "-o")
    for need in needs.values():
        make_wheel(operator_gate.index, need)
    operator_gate(*command, "wheelhouse", "--extra", "S3, k8s", code=0)
    pinned = [line.partition("==")[0] for line in operator_gate.read("wheelhouse/requirements.txt").splitlines()]
    assert pinned == ["bernstein", "cluster", "store"]
    assert 'Did you mean "slack"?' in operator_gate(*command, "other", "--extra", "slak", code=2).err
    assert not (operator_gate.root / "other").exists()


def test_a_lock_decides_the_version_and_a_wheel_that_differs_from_it_leaves_nothing_behind(operator_gate):
    own, leaf = (
        make_wheel(operator_gate.root, "bernstein", "0.1", "Requires-Dist: leaf"),
        make_wheel(operator_gate.index, "leaf"),
    )
    operator_gate.write({"lock.txt": pin(leaf) + pin(make_wheel(operator_gate.index, "unused"))})
    make_wheel(operator_gate.index, "leaf", "2.0")
    command = ("wheelhouse", "build", "--source", own, "--lock", "lock.txt", "--version", "0.1", "--skip-project")
    built = operator_gate.json(*command)
    assert ([wheel["name"] for wheel in built["wheels"]], built["locked"]) == ([leaf.name], True)
    make_wheel(operator_gate.index, "leaf", "1.0", "Summary: swapped")
    failed = operator_gate(*command, "--output", "second", code=1)
    assert "DO NOT MATCH THE HASHES" in failed.err and str(operator_gate.index) not in failed.err
    assert not (operator_gate.root / "second").exists()


def test_a_failed_download_names_neither_the_index_nor_its_password(operator_gate, model):
    own = make_wheel(operator_gate.root, "bernstein", "0.1", "Requires-Dist: leaf")
    (page := operator_gate.index / "links.html").write_text(
        f'<a href="http://user:dummy-password@{model.address}/leaf-1.0-py3-none-any.whl">leaf</a>'
    )
    operator_gate.env["PIP_FIND_LINKS"] = str(page)
    failed = operator_gate("wheelhouse", "build", "--source", own, code=1)
    assert "401" in failed.err and "(address)" in failed.err
    assert "dummy-password" not in failed.text and "127.0.0.1" not in failed.text


@pytest.mark.parametrize(
    ("field", "given", "said"),
    [
        ("", {"source": "bernstein"}, "never taken from an index"),
        ("", {"source": "other-1.0-py3-none-any.whl"}, "that is other"),
        ("", {"source": "stranger"}, "another project's"),
        ("", {"source": "bernstein-2-py3-none-any.whl"}, "not a valid wheel"),
        ("", {"version": "2.2.0"}, "the source is version 0.1"),
        ("", {"output": "stranger"}, "not empty"),
        ("", {"output": "lock.txt"}, "cannot be written"),
        ("", {"include": "SHA256SUMS"}, "name is taken"),
        ("", {"include": "other-1.0-py3-none-any.whl"}, "could install unlisted packages"),
        ("Requires-Python: >=3.13", {}, "is not for Python 3.12"),
        ("Requires-Dist: bernstein>=2", {}, "never taken from an index"),
        ("Requires-Dist: leaf @ file:///leaf.whl", {}, "from a URL"),
        ("Requires-Dist: leaf; platform_release >= '6'", {}, "cannot be judged"),
        ("Requires-Dist: leaf", {}, "the lock has no such version"),
    ],
)
def test_a_build_that_cannot_be_right_is_refused_and_changes_nothing(operator_gate, field, given, said):
    root, own = operator_gate.root, make_wheel(operator_gate.root, "bernstein", "0.1", field)
    make_wheel(root, "other")
    operator_gate.write({"stranger/pyproject.toml": "[project]\nname = 'other'"})
    operator_gate.write(dict.fromkeys(("lock.txt", "SHA256SUMS", "bernstein-2-py3-none-any.whl"), ""))
    before = sorted(root.rglob("*"))
    source, include = root / given.get("source", own), [root / given["include"]] if "include" in given else []
    order = BuildOptions(
        source, Target.parse("3.12"), root / "lock.txt", include, given.get("version"), skip_project=False
    )
    with pytest.raises(UsageError, match=said):
        build(order, root / given.get("output", "out"), None)
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("line", ["leaf==1", "leaf>=1 {hash}", "leaf==1.* {hash}", "--index-url x", "-r more.txt"])
def test_a_lock_holds_only_hashed_pins(tmp_path, line):
    (tmp_path / "lock").write_text(f"# A comment\n{line.format(hash='--hash=sha256:' + '0' * 64)}\n")
    with pytest.raises(UsageError, match="lock:2: expected NAME==VERSION"):
        read_lock(tmp_path / "lock", Target.parse())


def test_markers_are_judged_for_the_target():
    mac = Target.parse("3.12.4", "macosx_14_0_arm64")
    assert mac.meets(Marker("sys_platform == 'darwin' and python_full_version == '3.12.4'"))
    assert not mac.meets(Marker("platform_system == 'Linux'"))
    pins = read_lock(CHECKOUT / "requirements/dev.txt", Target.parse("3.13"))
    assert "cryptography" in pins and "httpx2-jsfetch" not in pins


@pytest.mark.parametrize(("python", "platform"), [("3.10", None), ("312", None), (None, "win_amd64"), (None, "linux")])
def test_a_target_that_bernstein_cannot_run_on_is_refused(python, platform):
    with pytest.raises(UsageError, match="such as"):
        Target.parse(python, platform)
