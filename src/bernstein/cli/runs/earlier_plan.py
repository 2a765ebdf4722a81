"""Offers the plan of an earlier goal, in place of planning again."""

import asyncio
from dataclasses import replace

from bernstein.api.project import Project
from bernstein.cli.runs.progress import Progress
from bernstein.cli.terminal import tell
from bernstein.config.job import Job
from bernstein.config.options import Terms
from bernstein.evidence.records.text import one_line


def vouched(job: Job) -> Job:
    """Once a person has read its plan and said yes."""
    tasks = tuple(task.model_copy(update={"vouched": True}) for task in job.spec.tasks)
    return replace(job, spec=job.spec.model_copy(update={"tasks": tasks}))


def with_earlier_plan(project: Project, job: Job, terms: Terms, *, asks: bool) -> Job:
    """With nobody to ask, it is taken only for the same words: one word more can be a wish that the plan lacks."""
    if (offer := project.earlier_plan(job, terms)) is None:
        return job
    cached, name = project.save_plan(offer.taken(job))
    alike = "the same goal" if offer.likeness.same else f"a similar goal (cosine {offer.likeness.cosine:.2f})"
    tell(f'There is a cached plan. Run {offer.run_id} planned {alike} on this tree: "{one_line(offer.goal)}"')
    if asks:
        if asyncio.run(Progress(project, headless=False, quiet=True).confirm(cached.spec, name, asyncio.Event())):
            return replace(vouched(cached), plan_text=None)
    elif offer.likeness.same:
        tell("Taking that plan. --fresh plans anew.")
        return cached
    tell(f"Planning anew. To run the earlier plan: bernstein --from-plan {name}")
    return job
