"""What a container sends back is untrusted."""

import asyncio
import io
import json
import os
import random
import subprocess

import pytest

from bernstein.git.workspace import packs
from bernstein.sandbox.remote import container_init, file_archive, link


def entries(*said):
    lines = [json.dumps(one).encode() + b"\n" + b"x" * max(min(one.get("size", 0), 9), 0) for one in said]
    return io.BytesIO(b"".join(lines))


def file(name, **more):
    return {"name": name, "kind": "file", "size": 1, "mode": 0o644, "time": 0, **more}


@pytest.fixture
def tree(tmp_path):
    for folder in ("tree/.git", "outside"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("outside/kept", "tree/.git/config"):
        (tmp_path / name).write_text("kept")
    (tmp_path / "tree/old-link").symlink_to(tmp_path / "outside")
    yield tmp_path / "tree"
    assert sorted(os.listdir(tmp_path)) == ["outside", "tree"]
    for folder, name in (("outside", "kept"), ("tree/.git", "config")):
        assert (os.listdir(tmp_path / folder), (tmp_path / folder / name).read_text()) == ([name], "kept")


@pytest.mark.parametrize(
    "said",
    [
        [file("../escaped")],
        [file("/escaped")],
        [file("a/../../escaped")],
        [file("old-link/kept")],
        [{"name": "old-link/kept", "kind": "gone"}],
        [{"name": "new", "kind": "link", "target": ".git"}, file("new/config")],
        [{"name": "device", "kind": "device"}],
        [{"name": "", "kind": "gone"}],
        [file("folders/that/no/entry/counts")],
        [file("a\0b")],
        [file("a/" * 300 + "b")],
        [file("short", size=10**12)],
        [file("negative", size=-1)],
        [file("odd", time=10**40)],
        [file(7)],
    ],
)
def test_a_parcel_that_breaks_a_rule_is_refused_and_touches_nothing_outside(tree, said):
    with pytest.raises(file_archive.ArchiveError):
        file_archive.unpack(entries(*said), str(tree), trusted=False)


def test_links_are_replaced_and_never_followed_and_git_directories_and_special_modes_are_left_out(tree):
    gits = [file(name) for name in (".git/config", ".GIT/new", "a/.g\u200cit/config")] + [
        {"name": ".git", "kind": "gone"}
    ]
    aimed = {"name": "new", "kind": "link", "target": "../outside/kept"}
    file_archive.unpack(entries(*gits, aimed, file("new", mode=0o6777), file("old-link")), str(tree), trusted=False)
    assert sorted(os.listdir(tree)) == [".git", "new", "old-link"]
    assert ((tree / "new").lstat().st_mode, (tree / "old-link").read_text()) == (0o100755, "x")


def test_no_sequence_of_entries_leaves_the_tree(tree):
    chance, refused = random.Random(1), 0
    for _ in range(500):
        names = [
            "/".join(chance.choices(["a", "b", "old-link", ".git", "kept"], k=chance.randint(1, 3))) for _ in "1234"
        ]
        kinds = [chance.choice(["file", "link", "link", "folder", "gone"]) for _ in names]
        target = chance.choice([str(tree.parent / "outside"), str(tree / ".git"), ".."])
        said = [
            file(name, kind=kind, size=int(kind == "file"), target=target)
            for name, kind in zip(names, kinds, strict=True)
        ]
        try:
            file_archive.unpack(entries(*said), str(tree), trusted=False)
        except file_archive.ArchiveError:
            refused += 1
    assert 0 < refused < 500


def joined(accept=None):
    there, back = asyncio.Queue(), asyncio.Queue()
    return link.Link(back.get, there.put), link.Link(there.get, back.put, accept)


def test_a_reader_that_stalls_holds_up_only_its_own_writer():
    async def main():
        near, far = joined()
        data, got = random.Random(1).randbytes(4 * link.WINDOW), bytearray()

        async def work():
            flood = asyncio.ensure_future(near.channels[link.FILES].write(data))
            for _ in range(100):
                await near.channels[link.REPORTS].write(b"alive\n")
                assert await far.channels[link.REPORTS].read_line() == b"alive\n"
            assert not flood.done()
            while len(got) < len(data):
                got.extend(await far.channels[link.FILES].read())

        await near.run_with(far.run_with(work()))
        assert got == data

    asyncio.run(main())


def frame(kind, number, data=b""):
    return link.HEADER.pack(kind, number, len(data)) + data


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        (frame(link.DATA, link.STDOUT, bytes(link.CHUNK)), "limit on data under way"),
        (frame(link.CREDIT, link.FILES, b"\0\0\0\1"), "limit on data under way"),
        (link.HEADER.pack(link.DATA, 0, 2**31), "invalid frame"),
        (b"Traceback (most recent call last)", "invalid frame"),
        (frame(link.OPEN, 9) * 1000, "stopped reading"),
        (None, "silent"),
    ],
    ids=range(6),
)
def test_a_peer_that_floods_babbles_or_falls_silent_breaks_the_link(sent, said, monkeypatch):
    monkeypatch.setattr(link, "PING_S", 60 if sent else 0)

    async def never(*_):
        await asyncio.Future()

    async def read():
        return sent or await never()

    with pytest.raises(link.LinkError, match=said):
        asyncio.run(link.Link(read, never).run_with(never()))


def test_a_login_s_file_is_kept_alike_at_both_ends(tmp_path):
    async def main():
        ends, paths = joined(), [tmp_path / "near", tmp_path / "far"]
        mirrors = [
            container_init.SyncedFile(end.channels[link.LIVE_FILE], str(path))
            for end, path in zip(ends, paths, strict=True)
        ]

        async def work():
            for source, copy in (paths, paths[::-1]):
                source.write_text(source.name)
                while container_init.read_start(str(copy), 9) != source.name.encode():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)

        await ends[0].run_with(ends[1].run_with(link.first_of(work(), *(mirror.keep_in_sync() for mirror in mirrors))))
        assert [path.read_text() for path in paths] == ["far", "far"]

    asyncio.run(asyncio.wait_for(main(), 60))


def test_a_flood_of_lines_for_the_login_s_file_leaves_the_engine_its_turns(tmp_path):
    async def main():
        channel = joined()[0].channels[link.LIVE_FILE]
        channel.receive_frame(link.DATA, b"00\n" * 200 + b"ff\n")
        keeping = asyncio.ensure_future(container_init.SyncedFile(channel, str(tmp_path / "login")).keep_in_sync())
        while not (seen := container_init.read_start(str(tmp_path / "login"), 9)):  # noqa: ASYNC110
            await asyncio.sleep(0)
        keeping.cancel()
        assert seen == b"\0"

    asyncio.run(main())


def test_the_history_that_travels_is_bounded_whole_and_holds_no_other_branch(project, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "MAX_COMMITS", 2)
    monkeypatch.setattr(packs, "MAX_WHOLE_BYTES", -1)
    commits = [project.commit({"a": str(number)}) for number in range(5)]
    project.git("reset", "-q", "--hard", commits[2])
    for name, commit in (("old", commits[0]), ("recent", commits[1])):
        project.git("tag", "-am", name, name, commit)
    project.git("pack-refs", "--all")
    (project.root / ".git/objects").rename(tmp_path / "all")
    packs.history_to_send(project.root / ".git", tmp_path / "all", [commits[4]], project.root / ".git/objects")
    assert project.git("log", "--format=%H").split() == [commits[2], commits[1]]
    assert project.git("show", f"{commits[4]}:a") == "4"
    assert (project.git("tag"), project.git("describe")[:9]) == ("recent", "recent-1-")
    assert subprocess.run(
        ["git", "cat-file", "-e", commits[3]], cwd=project.root, env=project.env, check=False
    ).returncode
