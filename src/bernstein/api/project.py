"""Setting a project up, and running plans in it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bernstein.admin.abandoned_logs import carry_holds
from bernstein.admin.background_uploads import escorted
from bernstein.agents.catalog import built_in
from bernstein.agents.failures import remedy_for
from bernstein.api.checks import try_checks
from bernstein.api.plan_cache import Bounds, Offer, find_offer
from bernstein.config import document
from bernstein.config.detect.first_settings import first_settings
from bernstein.config.fields import Fields, Remarks
from bernstein.config.hooks import Hooks, read_hooks
from bernstein.config.indexes import index_hosts
from bernstein.config.job import SETTINGS_FILES, Job, Overrides, SettingsFile, read_job, read_settings_file
from bernstein.config.options import DEFAULT_SANDBOX, Terms, check_image, hooks_pin, network_rules, settle, with_policy
from bernstein.config.plan import read_plan
from bernstein.config.settings import Settings
from bernstein.config.workflow import WorkflowRun
from bernstein.crypto.canonical import sha256
from bernstein.engine import runs
from bernstein.engine.control.ownership import live_runs
from bernstein.engine.effects.planner_output import save_plan
from bernstein.engine.operator.config import Standing, change_standing, spelled, standing_of
from bernstein.engine.operator.connections import Contacts
from bernstein.engine.operator.continuity import checked_writer, give_up_lost_logs, require_whole_log
from bernstein.engine.operator.gate import Desk
from bernstein.engine.preflight import decryption
from bernstein.engine.preflight.credentials import not_for_a_model
from bernstein.engine.preflight.detected_checks import with_detected_checks
from bernstein.engine.preflight.first_checks import CheckReport
from bernstein.engine.preflight.untracked import plan_pin, vet_untracked
from bernstein.engine.runs import Audience
from bernstein.errors import BernsteinError, UsageError
from bernstein.evidence.facts import run_facts
from bernstein.evidence.records.environment import Conditions
from bernstein.evidence.records.operator_actions import Remember, Trust
from bernstein.evidence.records.sources import PlanSource
from bernstein.features.evolve.tuning import settle_after, tuned
from bernstein.features.schedules.edits import refuse_unvetted
from bernstein.git.repository import Repository, find_root
from bernstein.git.user_config import UserConfig
from bernstein.identity.keyring import LOST_KEYS, generations, key_dir
from bernstein.lineage import history
from bernstein.log.store import Store
from bernstein.reports.summary import Summary
from bernstein.sandbox.backends import backend_named
from bernstein.system.text import read_text


@dataclass(frozen=True)
class Initialised:
    state_dir: Path
    key_dir: Path
    settings: Path
    created: bool
    checks: Sequence[CheckReport]
    left_out: dict[str, str]
    not_tried: str
    """Why no check was looked for, if none was."""
    standing: Standing


class Project:
    """The repository that a folder belongs to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.store = Store(find_root(folder))

    def _repository(self) -> Repository:
        repo = Repository.open(self._folder)
        self.store = Store(repo.root)
        return repo

    def _ready_to_write(self) -> Repository:
        """The repository, once it is known that adding to its log loses nothing."""
        repo = self._repository()
        require_whole_log(self.store, repo)
        return repo

    def init(
        self,
        *,
        new_log: bool = False,
        sandbox: str | None = None,
        image: str | None = None,
        allow_index: Sequence[str] = (),
    ) -> Initialised:
        repo, named = self._repository(), network_rules("--allow-index", allow_index)
        check_image(sandbox or standing_of(repo.root).sandbox or DEFAULT_SANDBOX, image)
        if new_log and (live := live_runs(self.store)):
            raise UsageError(f"run {live[0]} is still going. Stop it before you begin a new log.")
        if not new_log:
            require_whole_log(self.store, repo)
        old_log = self.store.log_id() if new_log else None
        writer = self.store.writer(new_log=new_log)
        if old_log:
            asyncio.run(carry_holds(Desk(writer), Store(repo.root, old_log).audit))
        if new_log:
            give_up_lost_logs(self.store, repo)
        keys = key_dir(writer.keys.log_id)
        before = standing_of(repo.root)
        wanted = Remember(
            allow_index=named or before.allow_index or index_hosts(),
            sandbox=sandbox or before.sandbox,
            image=image or before.image,
        )
        if (wanted.allow_index, wanted.sandbox, wanted.image) != (before.allow_index, before.sandbox, before.image):
            asyncio.run(change_standing(Desk(writer), repo.root, wanted))
        standing = standing_of(repo.root)
        places = (repo.root / name for name in SETTINGS_FILES)
        present = next((path for path in places if path.exists() or path.is_symlink()), None)
        reports, not_tried = [], ""
        try:
            reports = asyncio.run(try_checks(repo, Terms(), always_confined=True))
        except BernsteinError as error:
            not_tried = str(error)
        settings = present or repo.root / SETTINGS_FILES[0]
        left_out = {report.check.name: report.detail for report in reports if not report.usable}
        if not present:
            with settings.open("x", encoding="utf-8") as file:
                file.write(first_settings([report.check for report in reports], left_out))
        return Initialised(self.store.sdd, keys, settings, not present, reports, left_out, not_tried, standing)

    def trust(self, path: Path | None, *, revoke: bool = False) -> tuple[SettingsFile, Hooks]:
        """Pin the settings file and the hooks' files as they are now, or take their pins away."""
        repo = self._ready_to_write()
        source = read_settings_file(repo.root, path, built_in(), Remarks())
        if not source.path.exists():
            raise UsageError("there is no bernstein.yaml, and so nothing to trust. Name the settings file.")
        hooks = Hooks((), {}) if revoke else read_hooks(repo.root, source.settings.hooks, Remarks())
        pins = [Trust(path=spelled(source.path), sha256=None if revoke else source.sha256)]
        if hooks.digest != standing_of(repo.root).trusted.get(hooks_pin(source)):
            pins.append(Trust(path=hooks_pin(source), sha256=hooks.digest))
        for pin in pins:
            asyncio.run(change_standing(Desk(self.store.writer()), repo.root, pin))
        return source, hooks

    def trust_plan(self, path: Path, *, revoke: bool = False) -> tuple[str, list[str]] | None:
        """Pin a plan as it is now, or take its pin away. Return its digest and context files, or None for settings."""
        repo, remarks = self._repository(), Remarks()
        text = read_text(path, str(path), document.MAX_BYTES, remarks.notes)
        node = document.parse(text, str(path))
        if not Fields(node, "the file", remarks).peek("stages"):
            return None
        named = list(read_plan(node, self.settings(None).agents, remarks).shared.context_files)
        pin = Trust(path=plan_pin(path), sha256=None if revoke else sha256(text.encode()))
        asyncio.run(change_standing(Desk(self.store.writer()), repo.root, pin))
        return sha256(text.encode()), named

    def allow_decrypting(self, source: SettingsFile, *, allowed: bool) -> list[str]:
        """Let runs with these settings show agents filtered files as the checkout does, or stop that.

        Return the filters that this opens.
        """
        repo = self._ready_to_write()
        filters = decryption.filters_in_use(UserConfig.read(repo)) if allowed else []
        digest = source.sha256 if filters else None
        if digest != standing_of(repo.root).trusted.get(decryption.PIN):
            pin = Trust(path=decryption.PIN, sha256=digest)
            asyncio.run(change_standing(Desk(self.store.writer()), repo.root, pin))
        return filters

    def read(
        self, work: Path | str | WorkflowRun | None, overrides: Overrides, terms: Terms, *, preview: bool = False
    ) -> tuple[Job, Terms]:
        """Check the input, and settle what is allowed. It needs no agent, key or sandbox, and writes nothing."""
        root = self.store.root
        job = read_job(work, root, built_in(), overrides, preview=preview)
        refuse_unvetted(job, work)
        job, terms = settle(root, vet_untracked(root, job, work if isinstance(work, Path) else None), terms)
        return with_detected_checks(root, job, overrides.skip_gates), terms

    def foresee_denial(self, job: Job, terms: Terms, real: Conditions | None = None) -> None:
        """For a dry run: what the policy will say of the flags and the plan. A real run asks the gate, and logs that.

        It knows no signer, and without the `real` conditions no agent or endpoint. It passes over rules on those.
        """
        assert terms.rules
        more = runs.foreseen_private(self.store.root, job, terms) if terms.allow_network and not real else ()
        conditions = real or Conditions(
            profiles=terms.profiles,
            sandbox=backend_named(terms.backend).confinement,
            allow_network=terms.allow_network,
            allow_index=terms.allow_index,
            private=terms.private_data + more,
            trifecta_exception=terms.trifecta_exception,
        )
        facts = run_facts(job.spec, conditions, terms.skipped_gates, None)
        unknown = {"started_by", "unmetered_agents", "logins", "unnamed_endpoints"}
        if terms.allow_network and conditions.sandbox.network and not real:
            facts["outbound"] = sorted(not_for_a_model(terms.allow_network, job.spec, job.choices))
        unknown = {"started_by"} if real else unknown
        ruling = terms.rules.judge("operator", "start_run", None, facts)
        denying = [name for name in ruling.rules if not ruling.allowed and not terms.rules.by_id[name].reads & unknown]
        if denying or ruling.errors:
            reason = terms.rules.explain([*denying, *ruling.errors])
            raise UsageError(f"the policy would deny this run: {reason}.{remedy_for(denying, facts)}")

    def settings(self, seed: Path | None) -> Settings:
        return read_settings_file(self.store.root, seed, built_in(), Remarks()).settings

    def policy(self, seed: Path | None, terms: Terms) -> Terms:
        """The terms, with the rules that a run here would be under."""
        return with_policy(self.store.root, read_settings_file(self.store.root, seed, built_in(), Remarks()), terms)

    def contacts(self, seed: Path | None, terms: Terms) -> Contacts:
        """For dealings with other services, under the rules that a run here would be under."""
        terms = self.policy(seed, terms)
        return Contacts(lambda: Desk(checked_writer(self.store), rules=terms.rules), terms.allow_network)

    def save_plan(self, job: Job) -> tuple[Job, str]:
        """Saves the plan that rules or the cache gave. Returns the job, which names that file now, and its path."""
        assert job.plan_text
        name = save_plan(self._repository().root, job.plan_text)
        cached_from = job.spec.plan.cached_from if job.spec.plan else None
        source = PlanSource(path=name, sha256=sha256(job.plan_text.encode()), cached_from=cached_from)
        return replace(job, spec=job.spec.model_copy(update={"plan": source})), name

    def earlier_plan(self, job: Job, terms: Terms) -> Offer | None:
        assert terms.rules
        self.store.restore(complete=True)
        return find_offer(self.store, job, Bounds(terms.rules.digest, terms.backend, terms.allow_network, terms.mounts))

    def rehearse(self, job: Job, terms: Terms, audience: Audience) -> None:
        """Raises what would keep a run from starting: a policy's denial, or no agent, key or sandbox."""
        self.foresee_denial(job, terms)

        async def look() -> None:
            spec, _, means = await runs.get_ready(self._repository(), job, terms, audience)
            await means.upstreams.close()
            self.foresee_denial(replace(job, spec=spec), terms, means.conditions)
            await audience.vetted(spec, terms)

        asyncio.run(look())

    def run(self, job: Job, terms: Terms, audience: Audience) -> Summary:
        start = partial(runs.start, self._ready_to_write(), tuned(self.store, job, terms, audience.warn), terms)
        state = asyncio.run(escorted(self.store, start, audience))
        self.store.restore(complete=True)
        settle_after(self.store, state, audience.warn)
        return Summary(state, self.store.blobs)

    def resume(self, run: str, budget: int | None, more: Terms, audience: Audience) -> Summary:
        repo = self._ready_to_write()
        if self.store.has_log():
            if (log_id := self.store.log_id()) and not generations(log_id):
                raise UsageError(f"this log's keys are not in {key_dir(log_id)}. {LOST_KEYS}")
            self.store.index(whole=True)  # the saved index would step over an old record that was altered
        resume = partial(runs.resume, repo, run, budget, more)
        state = asyncio.run(escorted(self.store, resume, audience))
        settle_after(self.store, state, audience.warn)
        # Some of an old run's text may have been erased, and only the log knows which.
        return Summary(state, history.find_run(self.store, self.store.own_basis(), state.run_id)[1])
