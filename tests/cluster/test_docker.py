"""`--sandbox docker` and `sandbox build`, on real Docker and Podman."""

import hashlib
import json
import os
import random
import shutil
import signal
import zipfile
from functools import partial
from pathlib import Path

import pytest

from tests.support import cluster
from tests.support.cluster import DOCKER_HOST, IMAGE, PODMAN_HOST, restart_docker, until
from tests.support.containers import placed
from tests.support.project import AGENT, gate, step

pytestmark = pytest.mark.cluster
FLAGS = ("--sandbox", "docker", "--image", IMAGE)


only_docker = pytest.mark.parametrize("host", [DOCKER_HOST], ids=["docker"])


@pytest.fixture(params=[DOCKER_HOST, PODMAN_HOST], ids=["docker", "podman"])
def host(request):
    return request.param


@pytest.fixture
def docker(host):
    return partial(cluster.docker, host=host)


@pytest.fixture
def project(project, host):
    project.env["DOCKER_HOST"] = host
    return project


def ours(project, *options):
    listing = ("ps", "--filter", "label=bernstein-run", "--format", "{{.Names}}", *options)
    return cluster.docker(*listing, host=project.env["DOCKER_HOST"]).split()


def held(project, *flags):
    """A run whose agents wait for `release`."""
    project.plan(step("a", "until test -e /tmp/go; do sleep 0.1; done; touch a"))
    running = project.start("run", "plan.yaml", *FLAGS, *flags)
    placed(project, 1)
    return running, until(lambda: ours(project))[0]


def release(project, number):
    placed(project, number)
    cluster.docker("exec", "-d", until(lambda: ours(project))[0], "touch", "/tmp/go", host=project.env["DOCKER_HOST"])


@pytest.fixture
def derived(docker, tmp_path_factory):
    def build(name, lines, wheels=()):
        folder = tmp_path_factory.mktemp("image")
        if wheels:
            for path in (*wheels, *Path("/usr/share/python-wheels").glob("*.whl")):
                shutil.copy(path, folder)
            lines += (
                "\nCOPY *.whl /usr/share/python-wheels/\nENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/share/python-wheels"
            )
        (folder / "Dockerfile").write_text(f"FROM {IMAGE}\n{lines}\n")
        docker("build", "-q", "--network", "none", "-t", name, str(folder))
        return name

    return build


def test_the_daemon_holds_the_container_to_every_promise_and_the_card_names_image_and_node(project, docker):
    (project.base / "home/.docker").mkdir()
    proxies = {"proxies": {"default": {"httpProxy": "http://me:hunter2@proxy.invalid"}}, "detachKeys": "a"}
    (project.base / "home/.docker/config.json").write_text(json.dumps(proxies))
    project.configure(limits={"cpus": 1, "memory_mb": 256, "processes": 64})
    running, name = held(project, "--profile", "airgap")
    [seen] = json.loads(docker("inspect", name))
    wanted = {"NetworkMode": "none", "ReadonlyRootfs": True, "Memory": 2**28, "MemorySwap": 2**28}
    wanted |= {"PidsLimit": 64, "CpuQuota": 100_000, "SecurityOpt": ["no-new-privileges"], "Privileged": False}
    assert {key: seen["HostConfig"][key] for key in wanted} == wanted
    assert (seen["Config"]["User"], seen["Mounts"], seen["LogPath"]) == ("1000:1000", [], "")
    status = docker("exec", name, "grep", "-E", "CapBnd|NoNewPrivs|Seccomp:", "/proc/1/status").split()
    assert status == ["CapBnd:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2"]
    assert "hunter2" not in json.dumps(seen)
    release(project, 1)
    assert (running.finish().code, ours(project, "--all")) == (0, [])
    granted = project.json("cards", "show", "a")["capabilities"]["extensions"][0]["params"]
    assert (granted["image"], granted["node"]) == (seen["Image"], docker("info", "--format", "{{.Name}}"))
    project.verify()


def test_any_bytes_travel_both_ways(project):
    data = random.Random(1).randbytes(20 * 2**20) + b"\x10\x11" * 9
    (project.root / "noise").write_bytes(data)
    project.git("add", "noise")
    project.commit({"a": ""})
    project.run(step("a", "cat noise noise > twice"), flags=FLAGS)
    assert hashlib.sha256((project.root / "twice").read_bytes()).digest() == hashlib.sha256(data * 2).digest()


def test_an_image_s_own_user_entry_point_and_volumes_change_nothing(project, derived):
    lines = 'RUN mkdir -m 777 /data\nVOLUME /data\nUSER 0\nENTRYPOINT ["false"]\nCMD ["x"]\nENV MINE=kept'
    image = derived("localhost/odd:1", lines)
    look = "echo $(id -u) $MINE $(touch /data/x || touch /run/x || echo refused) $(cat /proc/1/environ || echo shut) >a"
    project.run(step("a", look), flags=("--sandbox", "docker", "--image", image))
    assert project.read("a") == "1000 kept refused shut\n"


def test_running_out_of_memory_is_the_attempt_s_own_failure(project):
    project.configure(limits={"memory_mb": 128})
    done = project.run(step("a", "python3 -c 'b\"x\" * 2**30'"), flags=FLAGS, code=1)
    assert (done.tasks["a"]["cause"], "`limits.memory_mb`" in project.output("a")) == ("agent_exit", True)


@pytest.mark.parametrize(
    ("host", "fault"), [(DOCKER_HOST, "removed"), (DOCKER_HOST, "restart"), (PODMAN_HOST, "removed")], ids=range(3)
)
def test_a_removed_container_or_a_restarted_daemon_costs_no_attempt(project, docker, fault):
    running, name = held(project)
    restart_docker() if fault == "restart" else docker("rm", "-f", name)
    assert fault in running.until("attempt.failed")["message"]
    release(project, 2)
    assert running.finish().statuses == {"a": "done"}
    assert [one["action"]["cause"] for one in project.decisions("retry")] == ["sandbox"]
    assert ours(project, "--all") == []
    project.verify()


@only_docker
def test_a_run_keeps_to_its_image_and_pauses_when_that_is_gone(project, docker, derived):
    image = derived("localhost/moving:1", "ENV MOVING=1")
    digest = docker("inspect", "--format", "{{.Id}}", image)
    running, name = held(project, "--image", image)
    docker("tag", IMAGE, image)
    running.process.send_signal(signal.SIGSTOP)
    docker("rm", "-f", name)
    docker("rmi", digest)
    running.process.send_signal(signal.SIGCONT)
    done = running.finish()
    assert (done.code, f"no image {image} any more" in done.text) == (1, True)
    assert [record["details"]["image"] for record in project.records("sandbox.placed")] == [digest]
    resumed = project.start("resume")
    release(project, 2)
    assert resumed.finish().statuses == {"a": "done"}
    project.verify()


def test_after_a_kill_the_container_ends_by_itself_and_clean_removes_no_other(project, docker):
    running, name = held(project)
    running.process.kill()
    until(lambda: not ours(project))
    others = [docker("create", *label, IMAGE, "true") for label in ((), ("--label", "bernstein-run=another"))]
    assert project.json("clean")["containers"] == [name]
    assert docker("rm", *others).split() == others and ours(project, "--all") == []


def test_a_missing_image_or_python_or_daemon_is_named(project, derived):
    bare = derived("localhost/bare:1", "ENV PATH=/nowhere")
    project.plan(step("a", "touch a"))
    for image, said in (("localhost/absent:1", "Docker has no image localhost/absent:1"), (bare, '"python3"')):
        assert said in project.run(flags=("--sandbox", "docker", "--image", image), code=2).text
    assert "could not reach a listener" in project("doctor", *FLAGS, code=0).out
    assert ours(project, "--all") == []
    project.env["DOCKER_HOST"] = f"unix://{project.base}/nobody.sock"
    assert "daemon does not answer" in project("doctor", "--sandbox", "docker", code=2).out


def wheel(folder, name, code):
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", code)
        for file, text in about.items():
            archive.writestr(f"{name}-1.dist-info/{file}", text)


def test_build_makes_an_image_with_the_agent_and_the_dependencies_and_runs_then_use_it(project, docker, derived):
    folder = project.base
    wheel(folder, "tiny", "import os\ndef main(): os.execvp('bash', ['bash', 'agent.sh'])")
    wheel(folder, "needed", "VALUE = 42")
    base = derived("localhost/with-wheels:1", "", [*folder.glob("*.whl")])
    (settings := project.base / "home/.docker/config.json").parent.mkdir()
    settings.write_text(json.dumps({"proxies": {"default": {"httpProxy": "http://me:hunter2@proxy.invalid"}}}))
    project.commit({"requirements.txt": "needed\n"})
    agents = {"mine": {"command": ["tiny"], "install": 'test -z "$http_proxy" && pip install tiny'}}
    project.configure(agents=agents, quality_gates=gate("python3 -c 'import needed'"))
    build = ("sandbox", "build", "--base", base, "--profile", "airgap")
    assert "--offline" in project(*build, code=2).err
    built = project.json(*build, "--offline")
    project.run(step("a", "python3 -c 'import needed; print(needed.VALUE)' > a"), flags=("--sandbox", "docker"))
    looking = docker("run", "--detach", "--network", "none", built["image"], "ls", "/")
    assert "sandbox" not in until(lambda: docker("logs", looking)).split()
    assert project.read("a") == "42\n"
    assert {record["details"]["image"] for record in project.records("sandbox.placed")} == {built["digest"]}
    project.commit({"requirements.txt": "absent\n"})
    assert "the build failed" in project(*build, "--offline", code=1).err
    settings.write_text(json.dumps({"credsStore": "absent"}))
    assert "credential helper failed" in project(*build, "--offline", code=2).err
    assert [one["allowed"] for one in project.decisions("build_image")] == [False, True, True, True]
    project.verify()


@only_docker
def test_build_installs_the_dependencies_of_a_project_in_a_subfolder(project, derived):
    wheel(project.base, "needed", "VALUE = 42")
    base = derived("localhost/with-a-wheel:1", "", [*project.base.glob("*.whl")])
    project.commit({"requirements.txt": "absent\n", "my api/requirements.txt": "needed\n", "my api/agent.sh": AGENT})
    project.plan(step("a", "python3 -c 'import needed; print(needed.VALUE)' > a"))
    folder = project.root / "my api"
    for name in ("bernstein.yaml", "plan.yaml"):
        (project.root / name).rename(folder / name)
    project("sandbox", "build", "--base", base, "--offline", "--no-agent", cwd=folder, code=0)
    project("run", "plan.yaml", "--headless", "--sandbox", "docker", cwd=folder, code=0)
    assert project.read("my api/a") == "42\n"


INSIDE = """
cd /tmp && git init -q repo && cd repo
printf 'agents: {mine: {command: [touch, made]}}\\ncli: mine' > bernstein.yaml
printf 'name: p\\nstages: [{name: s, steps: [{title: t}]}]' > plan.yaml
git add . && git -c user.name=n -c user.email=n@example.invalid commit -qm first
bernstein run plan.yaml --headless "$@" >&2 && bernstein audit verify >&2
id -u && git ls-files made
"""


@only_docker
def test_the_dockerfile_makes_an_image_that_runs_a_plan_in_containers_beside_it(docker, derived):
    base = derived("localhost/with-index:1", "", [*Path(os.environ["CLUSTER_FOLDER"]).glob("wheels/*")])
    checkout, socket = str(Path(__file__).parents[2]), Path(DOCKER_HOST.removeprefix("unix://"))
    docker("build", "-q", "--network", "none", "--build-arg", f"BASE={base}", "-t", "localhost/bernstein:1", checkout)
    run = ("run", "--rm", "--network", "none", "--cap-drop", "ALL")
    assert "Usage: bernstein" in docker(*run, "localhost/bernstein:1")
    joined = ("--user", "1234", "--group-add", str(socket.stat().st_gid), "-v", f"{socket}:{socket}")
    shell = ("-e", f"DOCKER_HOST={DOCKER_HOST}", "--entrypoint", "sh", "localhost/bernstein:1", "-ec", INSIDE, "sh")
    assert docker(*run, *joined, *shell, *FLAGS).split() == ["1234", "made"]
