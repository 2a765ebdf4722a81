"""The Dockerfile that `sandbox build` writes. `tests/cluster/test_docker.py` builds it."""

import json
import subprocess

import pytest

from bernstein.engine.environments.images import write_dockerfile


@pytest.mark.parametrize(
    ("files", "folder", "expected"),
    [
        ("requirements.txt package.json", "", ["; pip install -r requirements.txt", "; npm install"]),
        ("requirements.txt api/requirements.txt", "api", ["; cd ./api; pip install -r requirements.txt"]),
        ("requirements.txt api/main.py", "api", ["agents; pip install -r requirements.txt"]),
        ("uv.lock pyproject.toml api/pyproject.toml", "api", ["pip install uv", "; cd ./api; uv sync"]),
        ("package.json pnpm-lock.yaml web/package.json", "web", ["agents; pnpm install --frozen-lockfile"]),
        ("web/package.json web/package-lock.json", "web", ["cd ./web; npm ci", "mv ./web/node_modules node_modules"]),
    ],
)
def test_an_image_gets_the_dependencies_of_the_nearest_manifests(files, folder, expected):
    dockerfile, _ = write_dockerfile({}, files.split(), lambda name: "", None, folder)
    assert [text for text in expected if text not in dockerfile] == []


def test_a_build_asks_the_users_indexes_and_holds_no_password(project):
    project.commit({"requirements.txt": "private\n", "package.json": "{}"})
    project.env["PIP_INDEX_URL"] = "https://me:the-password@pypi.corp.example/simple"
    (project.base / "home/.npmrc").write_text("@corp:registry=https://npm.corp.example/\n")
    dockerfile = project("sandbox", "build", "--no-agent", "--dry-run", code=0).out
    assert "the-password" not in dockerfile
    [step] = [json.loads(line[4:])[2] for line in dockerfile.splitlines() if line.endswith('-r requirements.txt"]')]
    script = f"{step.replace('/opt/agents', str(project.base)).rpartition(';')[0]}; echo $PIP_INDEX_URL; cat ~/.npmrc"
    seen = subprocess.run(
        ["/bin/sh", "-ec", script], env=project.env, capture_output=True, text=True, check=True
    ).stdout
    assert seen.split() == ["https://pypi.corp.example/simple", '@corp:registry="https://npm.corp.example/"']
