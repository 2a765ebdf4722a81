"""The measures: the kinds of evidence that can support a control.

Each measure is a claim that is judged for every change, attempt or run, and that cites the records which show it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from bernstein.evidence.facts import mcp_servers_of
from bernstein.evidence.records.events import Decided
from bernstein.evidence.records.network import allows_every_host
from bernstein.evidence.records.record import Record
from bernstein.evidence.state import Attempt
from bernstein.lineage.affected import plan_of
from bernstein.reports.compliance.evidence import VerifiedRun
from bernstein.verify.shortfalls import checks_left_out, is_unchecked, red_checks

_START = "gate.decision:start_run"
_RESUME = "gate.decision:resume_run"


@dataclass(frozen=True)
class Case:
    """Whether a claim holds for one run, attempt or change, with the records that show it. It appears in the JSON."""

    run: str
    task: str | None
    attempt: int | None
    holds: bool
    records: tuple[int, ...]


@dataclass(frozen=True)
class Measure:
    """A claim about agents' work. Exactly one of `of_run`, `of_attempt` and `of_change` is set, and judges it."""

    id: str
    claim: str
    remedy: str
    """What an operator must do to get this evidence."""
    needs: tuple[str, ...]
    """The claim holds for a case only if it has a record of each of these kinds."""
    tests: tuple[str, ...]
    """The names of Bernstein's own tests that back the claim. The generated docs list them."""
    of_run: Callable[[VerifiedRun], bool] | None = None
    of_attempt: Callable[[VerifiedRun, Attempt], bool] | None = None
    of_change: Callable[[VerifiedRun, Attempt], bool] | None = None
    cites: tuple[str, ...] = ()
    """Further kinds of record, which are cited if they exist but are not required."""
    about_exact_change: bool = False
    """Whether the claim stops holding once someone adds to the change in the same commit, or it breaks a rule."""
    asked_of: Callable[[Attempt], bool] = lambda attempt: True
    """Selects the attempts that `of_attempt` judges."""

    @property
    def unit(self) -> Literal["run", "attempt", "change"]:
        if self.of_run:
            return "run"
        return "attempt" if self.of_attempt else "change"

    def cases(self, run: VerifiedRun) -> Iterator[Case]:
        """Yield the verdict on the claim for the run itself, for each of its attempts, or for each of its changes."""
        if self.of_run:
            yield self._case(run, None, self.of_run(run))
        if self.of_attempt:
            for attempt in filter(self.asked_of, run.attempts):
                yield self._case(run, attempt, self.of_attempt(run, attempt))
        if self.of_change:
            yield from (
                self._case(run, task.last_attempt, self.of_change(run, task.last_attempt)) for task in run.landed
            )

    def _case(self, run: VerifiedRun, attempt: Attempt | None, judged: bool) -> Case:
        def find(name: str) -> list[int]:
            if name == "log.timestamped":
                return [run.stamp.seq] if run.stamp else []
            return [record.seq for record in run.find(name, attempt)]

        records = sorted(seq for name in self.needs + self.cites for seq in find(name))
        holds = judged and all(map(find, self.needs))
        if attempt is None:
            return Case(run.state.run_id, None, None, holds, tuple(records))
        return Case(run.state.run_id, attempt.route.task, attempt.route.attempt, holds, tuple(records))


def billable(attempt: Attempt) -> bool:
    """Return whether the attempt may have used a model.

    If the provider refused every call, there was no usage to observe, unless the attempt changed files anyway.
    """
    changed_files = attempt.collected and attempt.collected.files
    return bool(attempt.by_model or attempt.by_login or changed_files or not attempt.provider_refusals)


def observed(_run: VerifiedRun, attempt: Attempt) -> bool:
    """Return whether the gateway saw all of the attempt's model usage."""
    return attempt.usage_source == "observed" and not attempt.by_login


def _tested(run: VerifiedRun, attempt: Attempt) -> bool:
    return not (is_unchecked(run.state, attempt) or red_checks(attempt) or checks_left_out(run.state))


def weakened(attempt: Attempt) -> tuple[str, ...]:
    """Return the existing tests and the checks' own files that the attempt changed."""
    findings = attempt.candidate.built.findings if attempt.candidate else None
    return tuple(dict.fromkeys(findings.changed_checks + findings.edited_tests)) if findings else ()


def _independent(run: VerifiedRun, attempt: Attempt) -> bool:
    """Return whether somebody other than the run's starter signed an approval of the attempt."""
    starter = run.state.start.signature
    return starter is not None and any(not signature.is_same_person(starter) for signature in attempt.signatures)


def trifecta_exception(record: Record) -> str:
    """Return the operator's reason if this record allows the lethal trifecta, or else an empty string."""
    event = record.event
    return str(event.facts.get("trifecta_exception", "")) if isinstance(event, Decided) and event.allowed else ""


def _no_trifecta(run: VerifiedRun, attempt: Attempt) -> bool:
    spawns = run.find("gate.decision:spawn", attempt)
    # Releases before the trifecta rule did not record these facts, and their absence does not show that all was well.
    was_judged = all(isinstance(spawn.event, Decided) and "untrusted_input" in spawn.event.facts for spawn in spawns)
    return was_judged and not any(map(trifecta_exception, spawns + run.find("gate.decision:connect", attempt)))


def _prompts_kept(run: VerifiedRun, attempt: Attempt) -> bool:
    return attempt.spawn is not None and run.has_text(attempt.spawn.prompt)


def _traced(run: VerifiedRun, attempt: Attempt) -> bool:
    """Return whether the task's origin is recorded, and the sources of the prompt were compared with git."""
    task = run.state.tasks[attempt.route.task].spec
    sources = attempt.prepared.sources if attempt.prepared else ()
    # Earlier releases recorded no plan. A planner has none yet.
    origin = task.ticket or task.job == "plan" or plan_of(run.state)
    return bool(origin) and (
        attempt.route.base in run.bases or all(source.kind == "shipped_skill" for source in sources)
    )


def open_network(run: VerifiedRun) -> bool:
    """Return whether sandboxes were allowed to reach any host at some point in the run."""
    return any(allows_every_host(env.allow_network + env.allow_index) for env in run.environments)


def mcp_variables(run: VerifiedRun, attempt: Attempt) -> dict[str, tuple[str, ...]]:
    """Return the operator's variables that the attempt's sandbox held, by the MCP server that asked for them."""
    servers = mcp_servers_of(run.state, attempt.spawn) if attempt.spawn else []
    return {name: variables for name in servers if (variables := run.state.spec.mcp_servers[name].variables)}


def _least_access(run: VerifiedRun, attempt: Attempt) -> bool:
    has_variables = mcp_variables(run, attempt) or run.state.spec.env_variables
    return run.confined and not (attempt.credential_inside or has_variables)


def _capped(run: VerifiedRun) -> bool:
    """Return whether a spending cap was set, and applied to every attempt."""
    spec = run.state.spec
    # A cap is enforced at the gateway, so it does not bind an agent that calls its vendor itself.
    metered = all(
        attempt.used_no_model or (spec.agents[attempt.route.agent].provider and not attempt.by_login)
        for attempt in run.attempts
    )
    return metered and (
        spec.task_budget is not None or all(environment.budget is not None for environment in run.environments)
    )


_MEASURES = (
    Measure(
        "logged",
        "From start to seal, every action passed the policy gate and is in the signed log, with the policy's verdict",
        "Let the run finish, with `resume`.",
        (_START, "run.started", "run.sealed"),
        (
            "test_a_permit_is_on_disk_under_a_checkpoint_and_works_once",
            "test_every_verifier_fails_a_verdict_that_the_recorded_policy_does_not_give",
        ),
        of_run=lambda run: run.state.sealed,
    ),
    Measure(
        "recorded",
        "The change had a permit to land, and each of its files is recorded with its digest, agent and prompt",
        "Every change that lands has this evidence.",
        ("gate.decision:land", "lineage.file", "task.landed"),
        ("test_lineage_is_exact_for_every_kind_of_file_and_change",),
        of_change=lambda run, attempt: True,
    ),
    Measure(
        "in-git",
        "Git holds what the records say landed",
        "Make the report in a clone of the repository. A bundle alone cannot show it.",
        ("lineage.file", "task.landed"),
        (
            "test_correctly_signed_records_must_also_agree_with_git_and_the_attempt",
            "test_files_changed_since_are_listed_and_strict_makes_that_a_failure",
        ),
        of_change=lambda run, attempt: run.in_git,
    ),
    Measure(
        "tested",
        "A command passed on the exact tree that landed, with no check failing or skipped",
        "Set `quality_gates`, or give the step a command as a completion signal.",
        ("check.finished", "task.landed"),
        ("test_nothing_lands_before_the_verdict_on_that_tree", "test_a_landing_without_its_passing_check_is_illegal"),
        of_change=_tested,
        about_exact_change=True,
    ),
    Measure(
        "checks-intact",
        "The change left existing tests and the checks' own files alone, or a person approved it",
        "Run with `--approval review`.",
        ("candidate.built", "task.landed"),
        ("test_weakening_the_checks_waits_for_an_approval_unless_the_step_owns_the_file",),
        of_change=lambda run, attempt: not weakened(attempt) or bool(attempt.approvals),
        cites=("gate.decision:approve",),
    ),
    Measure(
        "approved",
        "A person approved that exact patch before it landed",
        "Run with `--approval review`.",
        ("gate.decision:approve", "task.landed"),
        ("test_an_approval_skips_no_check_and_does_not_carry_over_to_another_patch",),
        of_change=lambda run, attempt: bool(attempt.approvals),
        about_exact_change=True,
    ),
    Measure(
        "independent",
        "Someone other than the person who started the run signed that approval",
        "Run with `--profile regulated` and `--allowed-signers`.",
        ("gate.decision:approve", "task.landed"),
        (
            "test_regulated_work_lands_only_with_another_persons_signature_and_that_verifies_offline",
            "test_an_operator_with_every_key_of_the_log_cannot_forge_an_approval",
        ),
        of_change=_independent,
        about_exact_change=True,
    ),
    Measure(
        "observed",
        "The gateway saw the model and the tokens, so they do not rest on the agent's word",
        "Give the agent a `provider`, and use an API key or a token in place of its own login or `own_key`.",
        ("model.called",),
        ("test_each_protocol_is_relayed_and_billed_streamed_or_not",),
        of_attempt=observed,
        asked_of=billable,
    ),
    Measure(
        "prompts-kept",
        "The exact prompt that the agent received is available",
        "Do not erase the prompts. Export a bundle `--with-text`.",
        ("attempt.prepared",),
        ("test_the_prompt_reaches_the_agent_byte_for_byte_in_each_of_the_three_ways", "test_every_blob_is_checked"),
        of_attempt=_prompts_kept,
    ),
    Measure(
        "traced",
        "The prompt's skills, retrieved code, context files and plan or ticket are recorded by digest, and git holds "
        "that code and the project's skills as recorded",
        "Make the report in a clone that has the run's commits. A bundle alone cannot show what git holds.",
        ("attempt.prepared",),
        (
            "test_lineage_verify_holds_each_recorded_source_against_git",
            "test_a_poisoned_chunk_is_traced_across_runs_to_all_that_came_of_it",
            "test_the_same_goal_takes_the_earlier_plan_says_so_and_still_does_and_checks_the_work",
        ),
        of_attempt=_traced,
    ),
    Measure(
        "confined",
        "Agents and checks ran in a sandbox that confines files, network and processes",
        "Use the default sandbox.",
        (_START,),
        ("test_neither_an_agent_nor_a_check_can_reach_the_host",),
        of_run=lambda run: run.confined,
        cites=(_RESUME,),
    ),
    Measure(
        "least-access",
        "The agent was confined, had a signed card and a token for this attempt only, and was given no login, no key "
        "of its own and none of the operator's variables",
        "Use the default sandbox, an agent that goes through the gateway, and no `${NAME}` in `mcp_servers` or `env`.",
        ("attempt.prepared", "gate.decision:spawn"),
        ("test_only_the_attempts_own_token_works", "test_no_key_or_token_reaches_a_sandbox_a_record_or_a_blob"),
        of_attempt=_least_access,
    ),
    Measure(
        "egress",
        "Sandboxes could reach only hosts that were named, and each request was judged and logged",
        "Use the default sandbox, and do not pass `--allow-network any`.",
        (_START,),
        (
            "test_only_what_was_allowed_is_reached_and_each_verdict_is_logged",
            "test_everything_but_a_model_call_is_denied_and_logged",
        ),
        of_run=lambda run: (
            all(environment.sandbox.network for environment in run.environments) and not open_network(run)
        ),
        cites=(_RESUME, "gate.decision:resolve", "gate.decision:connect"),
    ),
    Measure(
        "no-trifecta",
        "The attempt never held private data, untrusted input and a way to send data out all at once",
        "Take one of the three away, and do not pass `--allow-trifecta`.",
        ("gate.decision:spawn",),
        ("test_a_ticket_gets_no_way_out_until_the_operator_makes_a_logged_exception",),
        of_attempt=_no_trifecta,
        cites=("gate.decision:connect",),
    ),
    Measure(
        "capped",
        "A cap on spending was set, and every agent was set to call its model through the gateway, which enforces it",
        "Run with `--budget` or set `max_cost_per_agent`, and use agents with a `provider` and no login or `own_key`.",
        (_START,),
        ("test_many_agents_overshoot_by_at_most_one_call_each_and_use_the_whole_budget",),
        of_run=_capped,
        cites=(_RESUME,),
    ),
    Measure(
        "breaker",
        "A circuit breaker was set to halt the run after repeated failures",
        "Set `circuit_breaker`.",
        (_START,),
        ("test_a_streak_of_failures_halts_the_run_and_resume_goes_on",),
        of_run=lambda run: bool(run.state.spec.breaker),
    ),
    Measure(
        "witnessed",
        "A checkpoint that the reviewer, a sink or a quorum of witnesses kept covers the run, so the operator has not "
        "rewritten it since",
        "Pass a checkpoint that you kept with `--checkpoint`, a write-once sink with `--against`, or a policy that "
        "names witnesses with `--org`.",
        ("run.sealed",),
        (
            "test_a_rollback_is_caught_by_the_keys_a_kept_checkpoint_or_the_commits",
            "test_any_changed_byte_is_reported_with_its_line",
        ),
        of_run=lambda run: run.witnessed,
    ),
    Measure(
        "timestamped",
        "A trusted authority signed a time by which the whole run existed",
        "Run `audit timestamp`, and pass the authority's root with `--tsa-ca`.",
        ("log.timestamped",),
        ("test_a_timestamp_verifies_with_us_and_with_openssl_and_only_under_its_own_root",),
        of_run=lambda run: run.stamp is not None,
    ),
)
MEASURES = {measure.id: measure for measure in _MEASURES}
