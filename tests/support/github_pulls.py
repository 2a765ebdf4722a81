"""GitHub's pull requests, checks and job logs, over a real bare repository. It follows the REST description."""

import itertools
import subprocess
from contextlib import contextmanager
from urllib.parse import unquote

from tests.support.hosted import Hosted

TOKEN = "stand-in-token-for-pull-requests"
REPO = "acme/widgets"
PULLS = f"/repos/{REPO}/pulls"


def invalid(message):
    error = {"resource": "PullRequest", "code": "custom", "message": message}
    return 422, {"message": "Validation Failed", "documentation_url": "", "errors": [error]}


class GitHubPulls(Hosted):
    """Lists come two to a page. Replies hold only some of the described fields."""

    def __init__(self, project, storage):
        super().__init__()
        self.project, self.storage, self.bare = project, storage, project.base / f"remote/{REPO}.git"
        self.pulls, self.comments, self.checks, self.statuses, self.logs = [], [], [], [], {}
        self.workflow_runs, self.forbidden = [], ()
        """A request whose path has one of the `forbidden` parts is refused, as a fine-grained token's would be."""
        self._ids = itertools.count(1001)
        project.git("init", "-q", "--bare", "--initial-branch=main", str(self.bare))
        project.git("remote", "add", "origin", str(self.bare))
        project.git("push", "-q", "origin", "main")
        project.env |= {"GITHUB_API_URL": self.url, "GITHUB_TOKEN": TOKEN}
        storage.route("GET", r"/logs/(\d+)", lambda _, job: (200, self.logs[int(job)], {"content-type": "text/plain"}))
        for method, path, handler in (
            ("GET", "", lambda _: (200, {"full_name": REPO, "default_branch": "main"})),
            ("GET", "/branches/(.+)", self._branch),
            ("GET", "/pulls", self._list),
            ("POST", "/pulls", self._create),
            ("GET", r"/pulls/(\d+)", lambda _, number: (200, self._shown(self.pulls[int(number) - 1]))),
            ("PATCH", r"/pulls/(\d+)", self._update),
            ("GET", r"/commits/(\w+)/check-runs", self._checks),
            ("GET", r"/commits/(\w+)/status", self._status),
            ("GET", "/actions/runs", self._workflow_runs),
            ("GET", r"/actions/runs/(\d+)/jobs", self._jobs),
            ("GET", r"/actions/jobs/(\d+)/logs", self._log),
            ("GET", r"/issues/(\d+)/comments", lambda request, _: self.page(request, self.comments, most=2)),
            ("POST", r"/issues/(\d+)/comments", self._comment),
        ):
            self.route(method, f"/repos/{REPO}{path}", handler)

    def answer(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        if any(part in request.path for part in self.forbidden):
            return 403, {"message": "Resource not accessible by personal access token"}
        return super().answer(request)

    def git(self, *args, repo=REPO):
        folder = self.bare.parents[1] / f"{repo}.git"
        done = subprocess.run(["git", *args], cwd=folder, env=self.project.env, capture_output=True, check=False)
        return done.stdout.decode().strip()

    def tip(self, branch, repo=REPO):
        return self.git("rev-parse", "-q", "--verify", f"refs/heads/{branch}", repo=repo)

    def refs(self):
        return dict(row.split() for row in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines())

    def add(self, branch, *, source=REPO, base="main", title="Theirs", body=None, draft=False):
        number = len(self.pulls) + 1
        pull = {"number": number, "html_url": f"https://github.example/{REPO}/pull/{number}", "state": "open"}
        pull |= {"title": title, "body": body, "draft": draft}
        pull["head"] = {"ref": branch, "sha": self.tip(branch) or "1" * 40, "repo": {"full_name": source}}
        pull["base"] = {"ref": base, "sha": self.tip(base), "repo": {"full_name": REPO}}
        self.pulls.append(pull)
        return pull

    def check(self, commit, log=None, *, name="test", conclusion="failure", app="github-actions", summary=None):
        """With no conclusion it is still going."""
        number, output = next(self._ids), {"title": None, "summary": summary, "text": None}
        status = "completed" if conclusion else "in_progress"
        run = {"id": number, "name": name, "head_sha": commit, "status": status, "conclusion": conclusion}
        if log is not None:
            self.logs[number] = log if isinstance(log, bytes) else log.encode()
        self.checks.append(run | {"app": {"slug": app}, "output": output})
        return self.checks[-1]

    def workflow_run(self, commit, *checks, workflow=1, status="completed"):
        """Add a run of GitHub Actions whose jobs are these check runs."""
        run = {"id": next(self._ids), "workflow_id": workflow, "name": "CI", "event": "pull_request", "status": status}
        self.workflow_runs.append(run | {"head_sha": commit})
        for check in checks:
            check["run_id"] = run["id"]
        return self.workflow_runs[-1]

    def _workflow_runs(self, request):
        found = [run for run in reversed(self.workflow_runs) if run["head_sha"] == request.query["head_sha"]]
        return self.page(request, found, lambda part: {"total_count": len(found), "workflow_runs": part}, most=2)

    def _jobs(self, request, run):
        fields = ("id", "run_id", "name", "head_sha", "status", "conclusion")
        found = [{name: job[name] for name in fields} for job in self.checks if job.get("run_id") == int(run)]
        return self.page(request, found, lambda part: {"total_count": len(found), "jobs": part}, most=2)

    def _shown(self, pull):
        pull["head"]["sha"] = self.tip(pull["head"]["ref"]) or pull["head"]["sha"]
        return pull

    def _branch(self, _, name):
        tip = self.tip(unquote(name))
        return (200, {"name": name, "commit": {"sha": tip}}) if tip else (404, {"message": "Branch not found"})

    def _list(self, request):
        owner, _, branch = request.query["head"].partition(":")
        found = [
            self._shown(pull)
            for pull in reversed(self.pulls)
            if (pull["head"]["repo"]["full_name"].partition("/")[0], pull["head"]["ref"]) == (owner, branch)
            and request.query.get("state", "open") in ("all", pull["state"])
        ]
        return self.page(request, found, most=2)

    def _too_long(self, sent):
        for name, limit in (("title", 256), ("body", 65536)):
            if len(sent.get(name, "")) > limit:
                return invalid(f"{name} is too long (maximum is {limit} characters)")
        return None

    def _create(self, request):
        sent = request.json
        branch, base = sent.pop("head").rpartition(":")[2], sent["base"]
        source = sent.pop("head_repo", REPO)
        if not (self.tip(branch, source) and self.tip(base)):
            return invalid("head or base is invalid")
        for pull in self.pulls:
            ends = (pull["head"]["repo"]["full_name"], pull["head"]["ref"], pull["base"]["ref"])
            if pull["state"] == "open" and ends == (source, branch, base):
                return invalid(f"A pull request already exists for acme:{branch}.")
        return self._too_long(sent) or (201, self.add(branch, source=source, **sent))

    def _update(self, request, number):
        sent, pull = request.json, self.pulls[int(number) - 1]
        if refusal := self._too_long(sent):
            return refusal
        pull["base"]["ref"] = sent.pop("base", pull["base"]["ref"])
        pull.update(sent)
        return 200, self._shown(pull)

    def _checks(self, request, commit):
        found = [run for run in self.checks if run["head_sha"] == commit]
        return self.page(request, found, lambda part: {"total_count": len(found), "check_runs": part}, most=2)

    def _status(self, request, commit):
        found = [status for sha, status in self.statuses if sha == commit]
        return self.page(request, found, lambda part: {"sha": commit, "total_count": len(found), "statuses": part}, 2)

    def _log(self, _, job):
        if int(job) not in self.logs:
            return 404, {"message": "Not Found"}
        return 302, None, {"location": f"{self.storage.url}/logs/{job}?sig=signed%2Burl-secret"}

    def _comment(self, request, _):
        self.comments.append({"id": next(self._ids), "body": request.json["body"]})
        return 201, self.comments[-1]


@contextmanager
def on_github(project):
    """Gives the project a remote, a token and the API's URL."""
    with Hosted() as storage, GitHubPulls(project, storage) as hub:
        yield hub
