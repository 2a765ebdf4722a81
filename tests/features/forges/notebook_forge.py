"""A whole forge that keeps its state in a JSON file beside a bare repository. `project.patch` installs it."""

import json
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from bernstein.features.forges import registry
from bernstein.features.forges.protocol import FailedCheck, PullRequest
from bernstein.net.client import Service


class NotebookForge:
    # Permits name this address, and nothing connects to it.
    service = Service("notebook", "http://127.0.0.1:1", "NOTEBOOK_URL")
    repository = "team/tools/widgets"
    fork_url = None

    def __init__(self, remote):
        self.bare = Path(remote.path)

    @classmethod
    def recognises(cls, remote):
        return remote.path.endswith(".notebook")

    @classmethod
    def parse_repository(cls, text):
        return text

    @classmethod
    def for_remote(cls, remote, repository, connections):
        return cls(remote)

    @contextmanager
    def _state(self):
        path = self.bare / "forge.json"
        state = json.loads(path.read_text())
        yield state
        path.write_text(json.dumps(state))

    async def default_branch(self, client):
        return "main"

    async def has_branch(self, client, branch):
        return (self.bare / "refs/heads" / branch).exists()

    async def get_pull(self, client, number):
        with self._state() as state:
            pull = state["pulls"][number - 1]
        head = (self.bare / "refs/heads" / pull["branch"]).read_text().strip()
        return PullRequest(number, f"notebook:{number}", True, pull["title"], pull["body"], pull["base_branch"], head)

    async def find_pull(self, client, branch):
        with self._state() as state:
            branches = [pull["branch"] for pull in state["pulls"]]
        return await self.get_pull(client, branches.index(branch) + 1) if branch in branches else None

    async def create_pull(self, client, new):
        with self._state() as state:
            state["pulls"].append(asdict(new))
        return await self.get_pull(client, len(state["pulls"])), True

    async def update_pull(self, client, number, edit):
        with self._state() as state:
            state["pulls"][number - 1] |= {name: value for name, value in asdict(edit).items() if value is not None}

    async def list_comments(self, client, number):
        with self._state() as state:
            return state["comments"]

    async def add_comment(self, client, number, text):
        with self._state() as state:
            state["comments"].append(text)

    async def failed_checks(self, client, commit, ignored):
        with self._state() as state:
            return [FailedCheck("unit", "", job_id=1)] if commit in state["logs"] else []

    async def read_job_log(self, client, job_id):
        with self._state() as state:
            return "".join(state["logs"].values()).encode()


registry.FORGES = (NotebookForge, *registry.FORGES)
