"""Lists the check runs of a commit, also with a token that GitHub keeps out of its Checks API."""

from bernstein.features.forges.github import responses
from bernstein.features.forges.github.api import LARGEST_PAGE, GitHubRepo
from bernstein.net.client import Client, ServiceError


async def list_check_runs(client: Client, repo: GitHubRepo, commit: str) -> list[responses.CheckRun]:
    """Return a commit's check runs.

    A fine-grained personal access token cannot be given the permission for checks. It then gets the jobs of GitHub
    Actions, each of which is a check run, and sees none of other apps.
    """
    try:
        items = client.pages(f"{repo.path}/commits/{commit}/check-runs", params=LARGEST_PAGE, key="check_runs")
        return [responses.parse(responses.CheckRun, item) async for item in items]
    except ServiceError as error:
        if not _is_forbidden(error):
            raise
    try:
        return await _list_jobs(client, repo, commit)
    except ServiceError as error:
        if not _is_forbidden(error):
            raise
        remedy = "Give GITHUB_TOKEN read access to Actions and to Commit statuses"
        raise ServiceError(f"the token may read neither checks nor Actions in {repo}. {remedy}.", status=403) from error


def _is_forbidden(error: ServiceError) -> bool:
    """Tell a missing permission from a rate limit, which has the same status."""
    return error.status == 403 and not error.wait_s


async def _list_jobs(client: Client, repo: GitHubRepo, commit: str) -> list[responses.CheckRun]:
    """Return the jobs of each workflow's latest run on a commit, for each event that started the workflow."""
    path = f"{repo.path}/actions/runs"
    items = client.pages(path, params={"head_sha": commit, **LARGEST_PAGE}, key="workflow_runs")
    runs = [responses.parse(responses.WorkflowRun, item) async for item in items]
    latest = {(run.workflow_id, run.event): run for run in sorted(runs, key=lambda run: run.id)}
    all_jobs: list[responses.CheckRun] = []
    for run in latest.values():
        items = client.pages(f"{path}/{run.id}/jobs", params={"filter": "latest", **LARGEST_PAGE}, key="jobs")
        jobs = [responses.parse(responses.Job, item) async for item in items]
        if run.status != "completed" and all(job.status == "completed" for job in jobs):
            # Its next job does not exist yet, so the run itself stands for that job.
            jobs.append(responses.Job(id=run.id, name=run.name or "", status=run.status or "queued"))
        all_jobs += jobs
    return all_jobs
