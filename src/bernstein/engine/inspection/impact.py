"""Measures a change for the policy. docs/policies.md gives the blast radius as a table."""

from collections.abc import Iterable, Sequence

from bernstein.evidence.records.events import Impact
from bernstein.evidence.records.paths import touched
from bernstein.git.repository import Change

_RISKS = {
    "migrations/ | migrate/ | alembic/ | *.sql | .env | .env.* | *.pem | *.key": 60,
    ".github/workflows/ | .gitlab-ci.yml | .circleci/ | Jenkinsfile | Dockerfile* | *compose.y*ml | *.tf | helm/ | k8s/"
    " | pyproject.toml | requirements*.txt | package.json | package-lock.json | *.lock | go.mod | Cargo.toml"
    " | pom.xml | Gemfile": 30,
}


def measure(changes: Sequence[Change], lines: int, binary_files: int, patterns: Iterable[str]) -> Impact:
    paths, deleted = [change.path for change in changes], sum(change.kind == "deleted" for change in changes)
    risk = max((_RISKS[pattern] for pattern in touched(_RISKS, paths)[0]), default=0)
    size = min(len(paths) + lines // 50, 60)
    some, every = touched(patterns, paths)
    return Impact(
        lines=lines,
        binary_files=binary_files,
        deleted_files=deleted,
        blast_radius=min(size + 10 * bool(deleted) + risk, 100),
        touches=some,
        touches_only=every,
    )
