"""The Dockerfile that `sandbox build` writes. `tests/cluster/test_docker.py` builds it."""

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
