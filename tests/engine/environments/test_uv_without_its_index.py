"""`uv run` installs the project again in a fresh work tree, which fails where uv cannot reach its index."""

import pytest

from tests.support.project import step


@pytest.mark.parametrize(
    ("allowed", "no_sync"), [("npm.corp.example:443", "1"), ("npm.corp.example:443,wheels.corp.example", "unset")]
)
def test_an_index_of_another_language_does_not_make_an_agents_uv_sync(project, allowed, no_sync):
    (project.base / "home/.npmrc").write_text("registry=https://npm.corp.example/\n")
    project.commit({".gitignore": ".venv/\n"})
    project.write({".venv/pyvenv.cfg": ""})

    project.run(step("a", "echo ${UV_NO_SYNC-unset} > seen"), flags=("--allow-index", allowed))

    assert project.read("seen").strip() == no_sync
