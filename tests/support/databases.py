"""The examples of docs/services.md, and a plan that shows each sandbox to have a PostgreSQL and a Redis of its own."""

import re
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.project import gate, step

PAGE = (Path(__file__).parents[2] / "docs/services.md").read_text()
# Fails on a server that anyone has used before.
USE_BOTH = """\
set -e
psql --quiet --dbname "$DATABASE_URL" --command "create table owner as select '$1' as name"
test "$(redis-cli -u "$REDIS_URL" setnx owner "$1")" = 1
eval "$2"
echo "$(psql --no-align --tuples-only --command 'select name from owner') $(redis-cli get owner) $(redis-cli save)"
"""


def example(heading):
    """The first block of code under the heading."""
    return re.search(rf"(?ms)^## {heading}\n.*?^```\w+\n(.*?)^```", PAGE)[1]


def plan_with_both_databases(project, *, in_container=False, waits=("", "")):
    """Each of the two agents runs its line of `waits` between writing to its servers and reading from them."""
    postgres, redis = (YAML(typ="safe").load(example(name)) for name in ("PostgreSQL", "Redis"))
    installed = max(Path("/usr/lib/postgresql").iterdir()).name
    postgres["env"]["PATH"] = postgres["env"]["PATH"].replace("/15/", f"/{installed}/")
    if in_container:
        service = postgres["services"]["postgres"]
        service["command"] = example("In a container") + service["command"]
    project.commit({"use.sh": USE_BOTH})
    settings = {key: postgres[key] | redis[key] for key in ("env", "services")}
    project.configure(**settings, quality_gates=gate("sh use.sh check"))
    project.plan(*(step(name, f"sh use.sh {name} '{wait}' > {name}") for name, wait in zip("ab", waits, strict=True)))


def assert_each_had_its_own(project):
    assert (project.read("a"), project.read("b")) == ("a a OK\n", "b b OK\n")
    assert project.files() >= {"a", "b"} and "dump.rdb" not in project.files()
    assert project.output("a", "check tests") == "check check OK\n"
