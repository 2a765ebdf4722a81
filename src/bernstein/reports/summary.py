"""Where a run stands: what landed, what failed and why, and what a person should do or know."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bernstein.agents.failures import Explanation, explain, explain_check, explain_rules
from bernstein.evidence.records.commands import WITHDRAWN
from bernstein.evidence.records.money import dollars
from bernstein.evidence.records.plans import PLAN_HEADING, PLANNED_GOAL
from bernstein.evidence.records.spec import PLANNING
from bernstein.evidence.records.text import count, one_line, short_ref
from bernstein.evidence.state import RunState, TaskState, attempt_ref, is_lost
from bernstein.log.blobs import Blobs
from bernstein.policy.rules import Rules
from bernstein.reports.access import describe_denial, login_notes, set_up_notes
from bernstein.reports.check_notes import check_notes
from bernstein.reports.costs import Total, all_attempts, no_price, unpriced_models
from bernstein.reports.statuses import task_status
from bernstein.verify.flags import LAST_CALL_FAILED, task_flags

_EXIT_CODES = {"done": 0, "unpromoted": 3}


def last_lines(output: str) -> list[str]:
    return [one_line(line, 160) for line in output[-4000:].splitlines() if line.strip()][-6:]


@dataclass(frozen=True)
class Summary:
    state: RunState
    blobs: Blobs
    live: bool = False

    @cached_property
    def rules(self) -> Rules:
        assert self.state.policy
        return Rules.recorded(self.blobs.get(self.state.policy))

    @cached_property
    def name(self) -> str:
        """The run's name for people. That of a planned goal is the goal's start, for as long as its text is kept."""
        spec = self.state.spec
        brief = self.blobs.text(spec.constraints) if spec.name == PLANNED_GOAL else ""
        if not brief.startswith(PLAN_HEADING):
            return spec.name
        return one_line(brief.removeprefix(PLAN_HEADING).partition("\n\n## Constraints\n")[0], 80)

    @property
    def status(self) -> str:
        if self.state.abandoned:
            return "abandoned"
        if self.state.status in ("new", "running"):
            return "running" if self.live else "interrupted"
        return self.state.status

    @property
    def exit_code(self) -> int:
        state = self.state
        if state.status == "paused" and state.stopping and state.stopping.reason == "approval":
            return 1 if any(map(is_lost, state.work)) else 3
        return _EXIT_CODES.get(state.status, 1)

    @property
    def total(self) -> Total:
        return Total.of(all_attempts(self.state))

    def _refused_by_provider(self, task: TaskState) -> bool:
        exited = task.last.exited if task.attempts and not task.settled else None
        failure = task.last.failure if exited else None
        return (
            self.status == "paused"
            and exited is not None
            and "provider_auth" in (exited.cause, failure and failure.cause)
        )

    def task_status(self, task: TaskState) -> str:
        if self._refused_by_provider(task):
            return "failed"
        status = task_status(task)
        return "interrupted" if status in ("running", "checking") and self.status != "running" else status

    def why(self, task: TaskState) -> Explanation | None:
        if how := task.withdrawn:
            reason = one_line(self.blobs.text(how.text), 600)
            return Explanation(f"{WITHDRAWN[how.kind]} by {how.by}" + f": {reason}" * bool(reason), "")
        if task.phase == "blocked":
            return Explanation(f"it depends on {task.blocked_by}, which did not land", "")
        if self._refused_by_provider(task):
            return Explanation(
                one_line(self.blobs.text(task.last.exited.detail if task.last.exited else None), 600), ""
            )
        if task.phase == "awaiting" and task.last.candidate:
            so_far = f". So far approved by {task.last.approved_by}" * bool(task.last.approvals)
            return Explanation(explain_rules(task.last, task.last.held_by, self.rules) + so_far, "")
        if task.phase == "failed":
            return explain(self.state, task, task.last, self.blobs, self.rules)
        return None

    def kept_at(self, task: TaskState) -> str | None:
        """The ref of the last attempt of a task that failed or waits."""
        kept = [attempt for attempt in task.attempts if attempt.collected and attempt.collected.commit]
        return (
            attempt_ref(self.state.run_id, task.spec.id, kept[-1].route.attempt)
            if kept and task.phase in ("failed", "withdrawn", "awaiting")
            else None
        )

    def flags(self, task: TaskState) -> list[str]:
        """Return the task's flags, with the provider's words where those can be read."""
        flags = task_flags(self.state, task)
        if LAST_CALL_FAILED in flags and task.last.exited:
            flags[flags.index(LAST_CALL_FAILED)] += f". {one_line(self.blobs.text(task.last.exited.detail))}"
        return flags

    @property
    def denial_count(self) -> int:
        """How many of the run's records are denials, as `is_denial` defines them."""
        return sum(self.state.denials.values())

    def denials(self) -> list[str]:
        """One sentence for each group of like denials."""
        return [describe_denial(what, self.rules, times) for what, times in self.state.denials.items()]

    def notes(self) -> list[str]:
        """What became of the work, and what to do next."""
        state = self.state
        found = []
        if not state.always_confined:
            found.append("Agents and checks ran unconfined.")
        for reason in dict.fromkeys(state.excepted.values()) if state.conditions.sandbox.complete else ():
            found.append(f"Agents held private data, untrusted input and a way out, by exception: {reason}")
        if skipped := state.start.skipped_gates:
            found.append(f"Skipped gates: {', '.join(skipped)} ({state.start.skip_reason}).")
        found += check_notes(state)
        found += self.planning() + [f"A ticket was left open: {why}" for why in list(state.skipped.values())[:20]]
        found += self._reports() + login_notes(state) + set_up_notes(state, self.blobs)
        found += [no_price(state, model) for model in sorted(unpriced_models(state))]
        if state.spec.backlog and state.sealed and len(state.commits) > 1 and state.promotion.phase != "promoted":
            found.append("Its tickets are in .sdd/backlog/unmerged/. Move them to done/ once you have taken the work.")
        if not (state.sealed or state.abandoned) and len(state.commits) > 1:
            found.append(
                f"What has landed is on {short_ref(state.start.branch)}, and reaches your branch when the run ends."
            )
        return [*found, *(self._ending() if state.sealed else self.halt())]

    def _reports(self) -> list[str]:
        """A workflow may end in an agent whose words are its result."""
        needed = {name for task in self.state.work for name in task.spec.depends_on}
        return [
            f"Read what {task.spec.id} reported: bernstein logs {self.state.run_id} --task {task.spec.id}"
            for task in self.state.work
            if task.spec.node and task.phase == "no_changes" and not (task.spec.is_command or task.spec.id in needed)
        ][:5]

    @property
    def plan_file(self) -> str | None:
        if (plan := self.state.spec.plan) and plan.cached_from:
            return plan.path
        planner = self.state.tasks.get(PLANNING)
        return planner.last.answered.plan_file if planner and planner.attempts and planner.last.answered else None

    def planning(self) -> list[str]:
        if (plan := self.state.spec.plan) and plan.cached_from:
            return [f"No planner was asked: this is the cached plan of run {plan.cached_from}, in {plan.path}."]
        planner = self.state.tasks.get(PLANNING)
        if planner and (why := self.why(planner)):
            return [f"The goal could not be planned: {why.headline}"]
        if not (planner and self.plan_file and planner.last.answered):
            return []
        problem = one_line(self.blobs.text(planner.last.answered.detail), 400)
        found = [f"The planner gave no usable plan, so rules made one. The last fault: {problem}"] * bool(problem)
        later = f" To run it: bernstein --from-plan {self.plan_file}" * (not self.state.work)
        return [*found, f"The plan is in {self.plan_file}.{later}"]

    def halt(self) -> list[str]:
        state, resume = self.state, f"bernstein resume {self.state.run_id}"
        if state.abandoned:
            return ["The run was given up with --fresh."]
        waiting = [name for name, task in state.tasks.items() if task.phase == "awaiting"]
        asks = [
            f"Read it: bernstein diff {name}. Then: bernstein approve {name}, or bernstein reject {name}."
            for name in waiting[:5]
        ]
        claimed = [task.spec.id for task in state.work if task.claimed and not task.withdrawn]
        asks += [f"{name} is claimed. Complete or cancel it through `bernstein serve`." for name in claimed[:5]]
        return asks if self.status == "running" else asks + self._pause(resume)

    def _pause(self, resume: str) -> list[str]:
        state, mend = self.state, f"Mend the cause, then: {resume}"
        match state.stopping and state.stopping.reason:
            case "streak":
                return [f"The circuit breaker halted the run: {state.streak} tasks failed in a row.", mend]
            case "regression":
                assert state.regression
                check = explain_check(state, None, state.regression)
                said = f"The circuit breaker halted the run: on work that had passed, {check}."
                output = (f"| {line}" for line in last_lines(self.blobs.text(state.regression.output)))
                return [said, *output, mend]
            case "budget":
                return [
                    f"The budget of {dollars(state.conditions.budget)} is spent. Go on with: {resume} --budget MORE"
                ]
            case "error" | "denied":
                assert state.stopping
                cause = (
                    one_line(self.blobs.text(state.stopping.detail), 600)
                    or f"the policy denied a step of the run itself: {self.rules.explain(state.stopped_by)}."
                )
                return [f"The run stopped: {cause}", f"Mend that, then: {resume}"]
        return [f"The run is not finished. Go on with: {resume}"]

    def _ending(self) -> list[str]:
        state, promotion = self.state, self.state.promotion
        branch, target = short_ref(state.start.branch), short_ref(state.start.target)
        landed = count(len(state.commits) - 1, "commit")
        found = []
        for name in sorted(state.red):
            results = [
                r for t in state.tasks.values() if t.commit and t.last.candidate for r in t.last.candidate.results
            ]
            latest = [state.baseline[name], *(result for result in results if result.name == name)][-1]
            found.append(f"Red on the base and still red: {explain_check(state, None, latest)}.")
            found += [f"| {line}" for line in last_lines(self.blobs.text(latest.output))]
        if len(state.commits) == 1:
            return [*found, f"Nothing landed; {target} is unchanged."]
        if promotion.phase == "promoted":
            again = (
                "The gates passed on the merge." if state.spec.gates else "There is no gate, so the merge is unchecked."
            )
            return [
                f"{landed} landed on {target}." + f" They were merged with yours. {again}" * bool(promotion.candidate)
            ]
        if not state.spec.promote:
            later = f" To open it: bernstein pr {state.run_id}" * (not state.spec.pull_request)
            return [*found, f"{landed} landed on {branch}, for a pull request. Your branch is unchanged.{later}"]
        if promotion.phase == "refused":
            found.append(f"{target} could not be moved safely: {self._refusal()}")
        if any(task.unverified_by for task in state.work):
            stayed = (
                f"{landed} stayed on the branch {branch}. The red check may hide new failures, so it is not verified."
            )
            return [*found, f"{stayed} Mend the check and run again, or read the work: git diff {target}...{branch}"]
        return [*found, f"{landed} stayed on the branch {branch}. To take the work: {self._merge_command(branch)}"]

    def _merge_command(self, branch: str) -> str:
        """`git merge` overwrites ignored files, and heeds --no-overwrite-ignore only when it fast-forwards."""
        promotion = self.state.promotion
        if promotion.head is None and promotion.refusal != "rewritten":
            return f"git merge --ff-only --no-overwrite-ignore {branch}"
        return f"git checkout -q --detach --no-overwrite-ignore {branch} && git checkout -q - && git merge {branch}"

    def _refusal(self) -> str:
        failure = self.state.promotion.failure
        if failure is None:
            return "it kept moving while the merge was checked."
        if failure.check:
            return f"merged with your new commits, {explain_check(self.state, None, failure.check)}."
        if failure.cause == "conflict":
            return f"your new commits conflict with the work in {', '.join(failure.names)}."
        return (
            self.rules.explain(failure.names)
            if failure.cause == "denied"
            else one_line(self.blobs.text(failure.detail), 600)
        )

    def task_fields(self, task: TaskState) -> dict[str, Any]:
        why, loops = self.why(task), task.spec.node and task.spec.node.max_iterations
        failure = task.last.failure if task.phase == "failed" else None
        candidate = task.last.candidate if task.attempts else None
        return {
            "id": task.spec.id,
            "title": task.spec.title,
            "status": self.task_status(task),
            "attempts": sum(1 for attempt in task.attempts if attempt.spawn),
            **({"iterations": len(task.iterations) + (task.phase in ("done", "no_changes"))} if loops else {}),
            "agent": task.last.route.agent if task.attempts else None,
            "model": task.last.model if task.attempts else None,
            "commit": task.commit,
            "checks": list(task.last.passed_checks) if task.phase in ("done", "no_changes") else [],
            "skipped_tests": sum(result.skipped for result in candidate.results) if candidate else 0,
            "flags": self.flags(task),
            "cause": failure.cause if failure else None,
            "reason": why.headline if why else None,
            "patch_sha256": task.last.collected.patch_sha256 if task.attempts and task.last.collected else None,
            "approved_by": [approval.by for approval in task.last.approvals] if task.attempts else [],
            "routing": task.last.route.reason if task.attempts else None,
            "ref": self.kept_at(task),
            "cost_usd": Total.of(task.attempts).fields()["cost_usd"],
        }

    def fields(self) -> dict[str, Any]:
        state, total = self.state, self.total.fields()
        return {
            "run_id": state.run_id,
            "status": self.status,
            "branch": short_ref(state.start.branch),
            "promoted": state.promotion.phase == "promoted",
            "cost_usd": total["cost_usd"],
            "cost_complete": total["cost_complete"],
            "tasks": [self.task_fields(task) for task in state.work],
            "plan_file": self.plan_file,
            "denied": self.denials(),
            "denial_count": self.denial_count,
            "notes": self.notes(),
        }
