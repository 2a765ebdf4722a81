"""Asks a person to confirm a plan, and offers the cached plan of an earlier goal in place of planning again."""

import asyncio
from dataclasses import replace

from bernstein.api.formatting import one_line
from bernstein.api.project import Job, Project, RunOptions
from bernstein.cli.runs.progress import Progress
from bernstein.cli.terminal import show_on_stderr


def confirm_plan(project: Project, job: Job, plan_file: str) -> Job | None:
    """Show the plan and ask whether to run it. Return the job with its tasks vouched for, or None for a no."""
    progress = Progress(project, headless=False, quiet=True)
    if not asyncio.run(progress.confirm(job.spec, plan_file, asyncio.Event())):
        return None
    return job.with_spec(tasks=tuple(task.model_copy(update={"vouched": True}) for task in job.spec.tasks))


def with_cached_plan(project: Project, job: Job, options: RunOptions, *, can_ask: bool) -> Job:
    """Return the job with a cached plan in place of its planner, if there is one and it is accepted.

    With nobody to ask, only the plan of the very same goal is taken. One more word can ask for what the plan lacks.
    """
    cached = project.find_cached_plan(job, options)
    if cached is None:
        return job
    cached_job, plan_file = project.save_plan(cached.apply_to(job))
    similarity = cached.similarity
    which_goal = "the same goal" if similarity.same else f"a similar goal (cosine {similarity.cosine:.2f})"
    show_on_stderr(
        f'There is a cached plan. Run {cached.run_id} planned {which_goal} on this tree: "{one_line(cached.goal)}"'
    )
    if can_ask:
        if confirmed := confirm_plan(project, cached_job, plan_file):
            return replace(confirmed, plan_text=None)
    elif similarity.same:
        show_on_stderr("Taking that plan. --fresh plans anew.")
        return cached_job
    show_on_stderr(f"Planning anew. To run the earlier plan: bernstein --from-plan {plan_file}")
    return job
