"""Measures a change for the policy. docs/policies.md gives the blast radius as a table."""

from collections.abc import Iterable, Sequence

from bernstein.evidence.records.events import Impact
from bernstein.evidence.records.paths import matching_patterns
from bernstein.git.repository import TreeChange

_RISK_POINTS = {
    "migrations/ | migrate/ | alembic/ | *.sql | .env | .env.* | *.pem | *.key": 60,
    ".github/workflows/ | .gitlab-ci.yml | .circleci/ | Jenkinsfile | Dockerfile* | *compose.y*ml | *.tf | helm/ | k8s/"
    " | pyproject.toml | requirements*.txt | package.json | package-lock.json | *.lock | go.mod | Cargo.toml"
    " | pom.xml | Gemfile": 30,
}


def measure_impact(changes: Sequence[TreeChange], lines: int, binary_files: int, patterns: Iterable[str]) -> Impact:
    """Return the size and the blast radius of a change, and which of the policy's path `patterns` it touches."""
    paths = [change.path for change in changes]
    deleted_files = sum(change.kind == "deleted" for change in changes)
    risky_patterns, _ = matching_patterns(_RISK_POINTS, paths)
    risk_points = max((_RISK_POINTS[pattern] for pattern in risky_patterns), default=0)
    size_points = min(len(paths) + lines // 50, 60)
    deletion_points = 10 if deleted_files else 0
    touches, touches_only = matching_patterns(patterns, paths)
    return Impact(
        lines=lines,
        binary_files=binary_files,
        deleted_files=deleted_files,
        blast_radius=min(size_points + deletion_points + risk_points, 100),
        touches=touches,
        touches_only=touches_only,
    )
