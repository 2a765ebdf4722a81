"""What the operator allows a run: on the command line, by standing choices, and by trusting the settings."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from bernstein.config.hooks import FOLDER as HOOKS_FOLDER
from bernstein.config.job import Job, SettingsFile
from bernstein.config.policy_files import gather
from bernstein.config.policy_options import Guards
from bernstein.config.privileged import IMAGE, Wishes
from bernstein.engine.operator.config import Standing, spelled, standing_of
from bernstein.errors import UsageError
from bernstein.evidence.facts import hook_facts
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.network import rules_from
from bernstein.evidence.records.spec import Quota
from bernstein.evidence.records.text import one_line
from bernstein.identity.allowed_signers import read_people
from bernstein.policy.rules import SIGNED_FACTS, Rules
from bernstein.sandbox.backends import backend_named, is_configurable_in_airgap

DEFAULT_SANDBOX = "bubblewrap"


@dataclass(frozen=True)
class Terms:
    profiles: tuple[str, ...] = ()
    allow_network: tuple[str, ...] = ()
    allow_index: tuple[str, ...] = ()
    sandbox: str | None = None
    mounts: tuple[str, ...] = ()
    skipped_gates: tuple[str, ...] = ()
    skip_reason: str = ""
    trusted: str | None = None
    """The settings file's digest, if it is pinned."""
    logins: tuple[str, ...] = ()
    """The agents that the operator named, which may use their logins whatever keys are set."""
    guards: Guards = field(default_factory=Guards)
    trifecta_exception: str = ""
    public: bool = False
    key: Path | None = None
    """The SSH key that signs the start."""
    image: str | None = None
    rules: Rules | None = None
    """Once the terms are settled."""

    @property
    def private_data(self) -> tuple[str, ...]:
        return ("repository",) * (not self.public) + ("mounts",) * bool(self.mounts)

    @property
    def backend(self) -> str:
        return self.sandbox or DEFAULT_SANDBOX


def network_rules(flag: str, written: Iterable[str]) -> tuple[str, ...]:
    try:
        return rules_from(written)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error


def widened(first: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    """`none` from the operator's own hand outranks every other source."""
    return first if "none" in first else tuple(dict.fromkeys([*first, *(rule for rule in more if rule != "none")]))


def with_environment(terms: Terms) -> Terms:
    """Checked and normalised, with what the original's two variables say."""
    mode, policy = (os.environ.get(f"BERNSTEIN_{name}", "").strip() for name in ("PROFILE_MODE", "NETWORK_POLICY"))
    profiles = tuple(dict.fromkeys(name.lower() for name in ("standard", *terms.profiles, *filter(None, [mode]))))
    Rules.check_profiles(profiles)
    backend_named(terms.backend)
    allowed = network_rules("--allow-network", terms.allow_network)
    return replace(
        terms,
        profiles=profiles,
        allow_network=allowed or network_rules("BERNSTEIN_NETWORK_POLICY", filter(None, [policy])),
        allow_index=network_rules("--allow-index", terms.allow_index),
        mounts=tuple(map(os.path.abspath, terms.mounts)),
    )


def with_policy(root: Path, source: SettingsFile, terms: Terms) -> Terms:
    """The flags' guards and the settings' together. Each policy file is read here, once."""
    guards = terms.guards + source.settings.guards
    terms = with_environment(replace(terms, profiles=(*terms.profiles, *guards.profiles)))
    guards = replace(guards, profiles=terms.profiles)
    if source.settings.guards != Guards():
        guards += Guards(sources=(source.named,))
    signers = read_people(guards.allowed_signers[0]).text if guards.allowed_signers else None
    return replace(terms, guards=guards, rules=gather(guards, root, signers))


def _refuse_unmet(rules: Rules, guards: Guards, agents: Collection[str]) -> list[str]:
    """Refuses rules that could never be met, and returns warnings of those that may be slips."""
    asking = [rule for rule in rules.by_id.values() if rule.reads & SIGNED_FACTS and rule.file != "standard.cedar"]
    if asking and not guards.allowed_signers:
        raise UsageError(
            f"rule {asking[-1].id} in {asking[-1].file} needs signatures. Name the people who may sign, with "
            "--allowed-signers FILE or `allowed_signers:` in the settings. Each line is: NAME ssh-ed25519 AAAA…"
        )
    known = {*agents, *get_args(Provider)}
    named = {*guards.denied_providers, *(name for names in guards.allowed_providers for name in names)}
    unknown = sorted(name for name in named if name.islower() and name not in known and name != "google")
    lists = list(dict.fromkeys(one_line(str(path.resolve())) for path in guards.allowed_signers))
    doubts = [f"the allowed signers are those in {lists[0]}, so {other} has no effect" for other in lists[1:]]
    return doubts + [f"model_policy names {', '.join(unknown)}, which no agent here uses"] * bool(unknown)


def hooks_pin(source: SettingsFile) -> str:
    """Where, among the pins, the digest of the hooks' files is kept."""
    return f"{spelled(source.path)}#hooks"


def vet_hooks(root: Path, source: SettingsFile, hooks: Iterable[Hook], files: str | None, terms: Terms) -> None:
    """A hook runs on the host only as the operator last read it. `files` is the digest of the hooks' files."""
    assert terms.rules
    for hook in hooks:
        if (facts := hook_facts(hook, backend_named(terms.backend).confinement))["confined"]:
            continue
        said, pins = f"the {hook.event} hook {one_line(hook.script)} would run on the host", standing_of(root).trusted
        if not (ruling := terms.rules.judge("scheduler", "hook", None, facts)).allowed:
            raise UsageError(f"{said}, which the policy denies: {terms.rules.explain(ruling.rules + ruling.errors)}.")
        if (pins.get(spelled(source.path)), pins.get(hooks_pin(source))) != (source.sha256, files):
            raise UsageError(
                f"{said}, and {source.path.name} or a file of the hooks is not trusted as it is now. Read them, "
                f"with all in {HOOKS_FOLDER}/, then: bernstein trust {os.path.relpath(source.path)}"
            )


def check_image(backend: str | None, image: str | None, flag: str = "--image") -> None:
    if image is not None and not IMAGE.fullmatch(image):
        raise UsageError(f'{flag}: "{one_line(image)}" is not the name of an image.')
    if backend and not backend_named(backend).capabilities.runs_image and image:
        raise UsageError(f"--image: the sandbox {backend} runs no image. Add: --sandbox docker")


def with_sandbox(terms: Terms, wishes: Wishes | None, standing: Standing, *, trusted: bool) -> Terms:
    """Flags come first, then trusted settings, then what `init` remembered."""
    wished, image = (wishes.sandbox, wishes.image) if wishes and trusted else (None, None)
    # The settings may always insist on confinement.
    if wishes and wishes.sandbox == DEFAULT_SANDBOX and standing.sandbox in (None, "worktree"):
        wished = DEFAULT_SANDBOX
    chosen = wished or standing.sandbox
    # In an air gap only a flag chooses what may be unconfined, or on another machine.
    if "airgap" not in terms.profiles or is_configurable_in_airgap(chosen):
        terms = replace(terms, sandbox=terms.sandbox or chosen)
    check_image(terms.backend, terms.image)
    return replace(terms, image=terms.image or image or standing.image)


def _only_for_containers(wishes: Wishes, terms: Terms) -> list[str]:
    """Warn of the settings that this run's sandbox does not use."""
    given = {"image": wishes.image is not None, "limits.cpus": wishes.quota.cpus != Quota().cpus}
    keys = [key for key, is_given in given.items() if is_given]
    if not keys or backend_named(terms.backend).capabilities.runs_image:
        return []
    return [f"only a container sandbox uses {' and '.join(keys)}, and this run has none"]


def settle(root: Path, job: Job, terms: Terms) -> tuple[Job, Terms]:
    job, terms = _settled(root, job, terms)
    vet_hooks(root, job.source, job.spec.hooks, job.spec.hook_files, terms)
    return job, terms


def _settled(root: Path, job: Job, terms: Terms) -> tuple[Job, Terms]:
    terms, standing, source = with_policy(root, job.source, terms), standing_of(root), job.source
    assert terms.rules
    doubts = _refuse_unmet(terms.rules, terms.guards, job.spec.agents)
    read_only = not {"read-only", "reviewer"}.isdisjoint(terms.guards.permissions)
    job = replace(job, spec=job.spec.model_copy(update={"read_only": read_only}), warnings=job.warnings + doubts)
    wishes, pin, airgap = source.settings.wishes, standing.trusted.get(spelled(source.path)), "airgap" in terms.profiles
    listed, name = one_line("; ".join(wishes.described()), 600), source.path.name
    if pin != source.sha256:
        why = "has changed since it was trusted" if pin else "is not trusted"
        remedy = "Read it, then: bernstein trust" + f" {os.path.relpath(source.path)}" * (
            source.path.parent != root or source.path.stem != "bernstein"
        )
        if wishes.secrets:
            raise UsageError(f"{name} {why}, and asks for {listed}. {remedy}")
        job = replace(
            job, warnings=job.warnings + [f"{name} {why}, so these have no effect: {listed}. {remedy}"] * bool(listed)
        )
    else:
        job = replace(job, spec=job.spec.model_copy(update={"quota": wishes.quota}))
        # `--merge direct` outranks the settings' `pr`.
        if wishes.pushes and not (job.spec.promote and source.settings.strategy.by_pull_request):
            job = replace(job, spec=job.spec.model_copy(update={"pull_request": True}))
        mounts = (os.path.normpath(root / os.path.expanduser(mount)) for mount in wishes.mounts)
        terms = replace(terms, trusted=pin, mounts=tuple(dict.fromkeys((*terms.mounts, *mounts))))
        exception, public = terms.trifecta_exception or wishes.trifecta_exception, terms.public or wishes.public
        terms = replace(terms, trifecta_exception=exception, public=public)
        if not airgap:
            terms = replace(
                terms,
                allow_network=widened(terms.allow_network, wishes.allow_network),
                allow_index=widened(terms.allow_index, wishes.allow_index if "none" not in terms.allow_network else ()),
            )
        elif wishes.allow_network or wishes.allow_index:
            job = replace(
                job, warnings=[*job.warnings, f"under airgap only flags open the network, so {name} does not"]
            )
    terms = with_sandbox(terms, wishes, standing, trusted=pin == source.sha256)
    job = replace(job, warnings=job.warnings + _only_for_containers(wishes, terms))
    if airgap:
        return job, terms
    indexes = widened(terms.allow_index, standing.allow_index if "none" not in terms.allow_network else ())
    return job, replace(terms, allow_index=indexes)
