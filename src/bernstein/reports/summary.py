"""The summary of a run: what landed, what failed and why, and what a person should do next."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bernstein.agents.failures import Explanation, explain, explain_check, explain_rules
from bernstein.evidence.records.commands import WITHDRAWN
from bernstein.evidence.records.money import format_dollars
from bernstein.evidence.records.plans import PLAN_HEADING, PLANNED_GOAL
from bernstein.evidence.records.spec import PLANNER_TASK_ID
from bernstein.evidence.state import RunState, TaskState, attempt_ref, counts_as_failure
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules
from bernstein.reports.access_notes import describe_denial, login_notes, set_up_notes
from bernstein.reports.actions import waiting_call_note
from bernstein.reports.check_notes import check_notes
from bernstein.reports.costs import CostTotal, all_attempts, no_price_warning, unpriced_models
from bernstein.reports.statuses import task_status
from bernstein.text.display import count, one_line, short_ref
from bernstein.verify.flags import LAST_CALL_FAILED, task_flags

_EXIT_CODES = {"done": 0, "unpromoted": 3}


def last_lines(output: str) -> list[str]:
    """Return the last few non-empty lines of a program's output, made safe to print."""
    return [one_line(line, 160) for line in output[-4000:].splitlines() if line.strip()][-6:]


@dataclass(frozen=True)
class Summary:
    """Presents a run's state to people and as JSON. `live` says that an engine is working on the run now."""

    state: RunState
    blobs: Blobs
    live: bool = False

    @cached_property
    def rules(self) -> Rules:
        """The policy that the run recorded, which is used to explain its denials."""
        assert self.state.policy
        return Rules.recorded(self.blobs.get(self.state.policy))

    @cached_property
    def name(self) -> str:
        """The run's name for people. A planned goal is named by its first words, unless its text has been erased."""
        spec = self.state.spec
        plan_text = self.blobs.text(spec.constraints) if spec.name == PLANNED_GOAL else ""
        if not plan_text.startswith(PLAN_HEADING):
            return spec.name
        return one_line(plan_text.removeprefix(PLAN_HEADING).partition("\n\n## Constraints\n")[0], 80)

    @property
    def status(self) -> str:
        """The run's documented status. An unfinished run with no engine is "interrupted"."""
        if self.state.abandoned:
            return "abandoned"
        if self.state.status in ("new", "running"):
            return "running" if self.live else "interrupted"
        return self.state.status

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0 if the run is done, 3 if it only waits for a person, and otherwise 1."""
        state = self.state
        if state.status == "paused" and state.stopping and state.stopping.reason == "approval":
            return 1 if any(map(counts_as_failure, state.work_tasks)) else 3
        return _EXIT_CODES.get(state.status, 1)

    @property
    def total(self) -> CostTotal:
        return CostTotal.of(all_attempts(self.state))

    def _refused_by_provider(self, task: TaskState) -> bool:
        """Return whether the run is paused because the provider refused this task's credentials."""
        if self.status != "paused" or task.is_finished or not task.attempts or not task.last_attempt.exited:
            return False
        failure = task.last_attempt.failure
        exited, stopping = task.last_attempt.exited, self.state.stopping
        outlasted_limit = exited.refusal is not None and stopping is not None and stopping.detail == exited.detail
        return (
            outlasted_limit
            or exited.cause == "provider_auth"
            or (failure is not None and failure.cause == "provider_auth")
        )

    def task_status(self, task: TaskState) -> str:
        """Return the task's documented status, allowing for a run that is paused or has lost its engine."""
        if self._refused_by_provider(task):
            return "failed"
        status = task_status(task)
        return "interrupted" if status in ("running", "checking") and self.status != "running" else status

    def why(self, task: TaskState) -> Explanation | None:
        """Return why the task was withdrawn, is blocked, waits for an approval or failed. Otherwise return None."""
        if withdrawal := task.withdrawn:
            headline = f"{WITHDRAWN[withdrawal.kind]} by {withdrawal.by}"
            if reason := one_line(self.blobs.text(withdrawal.text), 600):
                headline += f": {reason}"
            return Explanation(headline, "")
        if task.phase == "blocked":
            return Explanation(f"it depends on {task.blocked_by}, which did not land", "")
        if self._refused_by_provider(task):
            assert task.last_attempt.exited
            return Explanation(one_line(self.blobs.text(task.last_attempt.exited.detail), 600), "")
        if task.phase == "awaiting" and task.last_attempt.candidate:
            headline = explain_rules(task.last_attempt, task.last_attempt.held_by, self.rules)
            if task.last_attempt.approvals:
                headline += f". So far approved by {task.last_attempt.approved_by}"
            return Explanation(headline, "")
        if task.phase == "failed":
            return explain(self.state, task, task.last_attempt, self.blobs, self.rules)
        return None

    def latest_work_ref(self, task: TaskState) -> str | None:
        """Return the git ref that holds the latest work of a task that failed, was withdrawn or waits."""
        committed = [attempt for attempt in task.attempts if attempt.collected and attempt.collected.commit]
        if not committed or task.phase not in ("failed", "withdrawn", "awaiting"):
            return None
        return attempt_ref(self.state.run_id, task.spec.id, committed[-1].route.attempt)

    def flags(self, task: TaskState) -> list[str]:
        """Return the task's flags, adding the provider's error message if that text is still stored."""
        flags = task_flags(self.state, task)
        if LAST_CALL_FAILED in flags and task.last_attempt.exited:
            flags[flags.index(LAST_CALL_FAILED)] += f". {one_line(self.blobs.text(task.last_attempt.exited.detail))}"
        if task.waiting_call:
            flags.append(waiting_call_note(self.state, task, self.rules))
        return flags

    @property
    def denial_count(self) -> int:
        """The number of the run's records that are denials, as `is_denial` defines them."""
        return sum(self.state.denials.values())

    def denials(self) -> list[str]:
        """Return one sentence for each group of identical denials."""
        return [describe_denial(denial, self.rules, times) for denial, times in self.state.denials.items()]

    def notes(self) -> list[str]:
        """Return the warnings about the run, followed by what became of the work and what to do next."""
        state = self.state
        notes = []
        if not state.always_confined:
            notes.append("Agents and checks ran unconfined.")
        if state.environment.sandbox.is_complete:
            for reason in dict.fromkeys(state.excepted.values()):
                notes.append(
                    "By an exception that the operator made, agents had private data, untrusted input and a way to "
                    f"send data out all at once: {reason}"
                )
        if skipped := state.start.skipped_gates:
            notes.append(f"Skipped checks: {', '.join(skipped)} ({state.start.skip_reason}).")
        notes += check_notes(state)
        notes += self.planning() + [f"A ticket was left open: {reason}" for reason in list(state.skipped.values())[:20]]
        notes += self._agent_report_notes() + login_notes(state) + set_up_notes(state, self.blobs)
        notes += [no_price_warning(state, model) for model in sorted(unpriced_models(state))]
        if state.spec.backlog and state.sealed and len(state.commits) > 1 and state.promotion.phase != "promoted":
            notes.append(
                "The run's tickets are in .sdd/backlog/unmerged/. Move them to done/ after you merge the work."
            )
        if not (state.sealed or state.abandoned) and len(state.commits) > 1:
            notes.append(
                f"What has landed is on {short_ref(state.start.branch)}, and reaches your branch when the run ends."
            )
        return [*notes, *(self._outcome_notes() if state.sealed else self.what_it_waits_for())]

    def _agent_report_notes(self) -> list[str]:
        """Point to the output of a workflow's final agents that changed no file, since their text is the result."""
        dependencies = {name for task in self.state.work_tasks for name in task.spec.depends_on}
        return [
            f"Read what {task.spec.id} reported: bernstein logs {self.state.run_id} --task {task.spec.id}"
            for task in self.state.work_tasks
            if task.spec.node
            and task.phase == "no_changes"
            and not (task.spec.is_command or task.spec.id in dependencies)
        ][:5]

    @property
    def plan_file(self) -> str | None:
        """The path of the plan that was made from the run's goal or taken from the cache, if there is one."""
        if (plan := self.state.spec.plan) and plan.cached_from:
            return plan.path
        planner = self.state.tasks.get(PLANNER_TASK_ID)
        return (
            planner.last_attempt.answered.plan_file
            if planner and planner.attempts and planner.last_attempt.answered
            else None
        )

    def planning(self) -> list[str]:
        """Return notes on how the run's goal was planned. The last one says where the plan is, if there is one."""
        if (plan := self.state.spec.plan) and plan.cached_from:
            return [f"No planner was asked: this is the cached plan of run {plan.cached_from}, in {plan.path}."]
        planner = self.state.tasks.get(PLANNER_TASK_ID)
        if planner and (failure := self.why(planner)):
            return [f"The goal could not be planned: {failure.headline}"]
        if not (planner and self.plan_file and planner.last_attempt.answered):
            return []
        notes = []
        if problem := one_line(self.blobs.text(planner.last_attempt.answered.detail), 400):
            notes.append(
                f"The planner gave no usable plan, so Bernstein made one from fixed rules. Last error: {problem}"
            )
        location = f"The plan is in {self.plan_file}."
        if not self.state.work_tasks:
            location += f" To run it: bernstein --from-plan {self.plan_file}"
        return [*notes, location]

    def what_it_waits_for(self) -> list[str]:
        """Return what a run that is not sealed waits for, and how to continue it."""
        state = self.state
        if state.abandoned:
            return ["The run was abandoned with --fresh."]
        waiting = [name for name, task in state.tasks.items() if task.phase == "awaiting"]
        requests = [
            f"Review it: bernstein diff {name}. Then: bernstein approve {name}, or bernstein reject {name}."
            for name in waiting[:5]
        ]
        claimed = [task.spec.id for task in state.work_tasks if task.claimed and not task.withdrawn]
        requests += [f"{name} is claimed. Complete or cancel it through `bernstein serve`." for name in claimed[:5]]
        return requests if self.status == "running" else requests + self._pause_notes()

    def _pause_notes(self) -> list[str]:
        """Return why the run stopped early, and the command that resumes it."""
        state = self.state
        resume = f"bernstein resume {state.run_id}"
        remedy = f"Fix the cause, then run: {resume}"
        match state.stopping and state.stopping.reason:
            case "streak":
                return [f"The circuit breaker halted the run: {state.streak} tasks failed in a row.", remedy]
            case "regression":
                assert state.regression
                check = explain_check(state, None, state.regression)
                message = f"The circuit breaker halted the run: on work that had passed, {check}."
                output = (f"| {line}" for line in last_lines(self.blobs.text(state.regression.output)))
                return [message, *output, remedy]
            case "budget" if state.out_of_tokens:
                tokens = f"{state.environment.token_budget:,}"
                return [f"The budget of {tokens} tokens is spent. To continue: {resume} --token-budget MORE"]
            case "budget":
                budget = format_dollars(state.environment.budget)
                return [f"The budget of {budget} is spent. To continue: {resume} --budget MORE"]
            case "error" | "denied":
                assert state.stopping
                cause = (
                    one_line(self.blobs.text(state.stopping.detail), 600)
                    or f"the policy denied a step of the run itself: {self.rules.explain(state.stopped_by)}."
                )
                return [f"The run stopped: {cause}", remedy]
        return [f"The run is not finished. To continue: {resume}"]

    def _outcome_notes(self) -> list[str]:
        """Return where a sealed run's work is now, and how to take it if it was not promoted."""
        state = self.state
        branch = short_ref(state.start.branch)
        target = short_ref(state.start.target)
        commits = count(len(state.commits) - 1, "commit")
        notes = self._failing_check_notes()
        if len(state.commits) == 1:
            return [*notes, f"Nothing landed; {target} is unchanged."]
        if state.promotion.phase == "promoted":
            outcome = f"{commits} landed on {target}."
            if state.promotion.candidate and state.spec.gates:
                outcome += " The work was merged with your new commits, and the checks passed on the merge."
            elif state.promotion.candidate:
                outcome += (
                    " The work was merged with your new commits. No check is configured, so the merge is unchecked."
                )
            return [outcome]
        if not state.spec.promote:
            outcome = f"{commits} landed on {branch}, for a pull request. Your branch is unchanged."
            if not state.spec.pull_request:
                outcome += f" To open the pull request: bernstein pr {state.run_id}"
            return [*notes, outcome]
        if state.promotion.phase == "refused":
            notes.append(f"{target} could not be moved safely: {self._promotion_failure()}")
        if any(task.unverified_by for task in state.work_tasks):
            next_step = (
                "The work is not verified, because a check that already failed may hide new failures. "
                f"Fix the check and run again, or read the work: git diff {target}...{branch}"
            )
        else:
            next_step = f"To take the work: {self._merge_command(branch)}"
        return [*notes, f"{commits} stayed on the branch {branch}. {next_step}"]

    def _failing_check_notes(self) -> list[str]:
        """Return a note, with the end of the output, for each check that failed on the base and still fails."""
        state = self.state
        landed = [
            task.last_attempt.candidate for task in state.tasks.values() if task.commit and task.last_attempt.candidate
        ]
        notes = []
        for name in sorted(state.red_checks):
            results = [result for candidate in landed for result in candidate.results if result.name == name]
            latest = results[-1] if results else state.baseline[name]
            notes.append(f"A check failed before the run and still fails: {explain_check(state, None, latest)}.")
            notes += [f"| {line}" for line in last_lines(self.blobs.text(latest.output))]
        return notes

    def _merge_command(self, branch: str) -> str:
        """Return a git command that merges the run's branch without overwriting ignored files.

        `git merge` honours --no-overwrite-ignore only when it fast-forwards. For a real merge, a trial checkout goes
        first.
        """
        promotion = self.state.promotion
        if promotion.head is None and promotion.refusal != "rewritten":
            return f"git merge --ff-only --no-overwrite-ignore {branch}"
        return f"git checkout -q --detach --no-overwrite-ignore {branch} && git checkout -q - && git merge {branch}"

    def _promotion_failure(self) -> str:
        """Return why the target branch could not be moved."""
        failure = self.state.promotion.failure
        if failure is None:
            return "the branch kept moving while the merge was checked."
        if failure.check:
            return f"merged with your new commits, {explain_check(self.state, None, failure.check)}."
        if failure.cause == "conflict":
            return f"your new commits conflict with the work in {', '.join(failure.names)}."
        if failure.cause == "denied":
            return self.rules.explain(failure.names)
        return one_line(self.blobs.text(failure.detail), 600)

    def task_fields(self, task: TaskState) -> dict[str, Any]:
        """Return the task as it appears in the summary's JSON."""
        explanation = self.why(task)
        last = task.last_attempt if task.attempts else None
        failure = task.last_attempt.failure if task.phase == "failed" else None
        succeeded = task.phase in ("done", "no_changes")
        loop_fields = {}
        if task.spec.node and task.spec.node.max_iterations:
            # `task.iterations` holds only the iterations that did not meet the loop's condition.
            loop_fields["iterations"] = len(task.iterations) + 1 if succeeded else len(task.iterations)
        return {
            "id": task.spec.id,
            "title": task.spec.title,
            "status": self.task_status(task),
            "attempts": sum(1 for attempt in task.attempts if attempt.spawn),
            **loop_fields,
            "agent": last.route.agent if last else None,
            "model": last.model if last else None,
            "commit": task.commit,
            "checks": list(task.last_attempt.passed_checks) if succeeded else [],
            "skipped_tests": sum(result.skipped for result in last.candidate.results) if last and last.candidate else 0,
            "flags": self.flags(task),
            "cause": failure.cause if failure else None,
            "reason": explanation.headline if explanation else None,
            "patch_sha256": last.collected.patch_sha256 if last and last.collected else None,
            "approved_by": [approval.by for approval in last.approvals] if last else [],
            "routing": last.route.reason if last else None,
            "ref": self.latest_work_ref(task),
            "cost_usd": CostTotal.of(task.attempts).fields()["cost_usd"],
        }

    def fields(self) -> dict[str, Any]:
        """Return the summary as `--json` prints it."""
        state = self.state
        total = self.total.fields()
        return {
            "run_id": state.run_id,
            "status": self.status,
            "branch": short_ref(state.start.branch),
            "promoted": state.promotion.phase == "promoted",
            "cost_usd": total["cost_usd"],
            "cost_complete": total["cost_complete"],
            "tasks": [self.task_fields(task) for task in state.work_tasks],
            "plan_file": self.plan_file,
            "denied": self.denials(),
            "denial_count": self.denial_count,
            "notes": self.notes(),
        }
