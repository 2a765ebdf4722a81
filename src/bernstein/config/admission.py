"""Holds a job against its resolved options: refuses what they do not allow, and warns of what has no effect."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from bernstein.config.hooks import FOLDER as HOOKS_FOLDER
from bernstein.config.job import Job, SettingsFile
from bernstein.config.operator_config import OperatorConfig, hooks_pin, path_key
from bernstein.config.options import RunOptions
from bernstein.config.sections.policy_options import PolicyOptions
from bernstein.errors import UsageError
from bernstein.evidence.facts import hook_facts
from bernstein.evidence.records.hooks import Hook
from bernstein.evidence.records.manifest import Provider
from bernstein.evidence.records.spec import Quota
from bernstein.policy.rules import SIGNED_FACTS, SIGNERS
from bernstein.sandbox.backends import load_backend
from bernstein.text.display import one_line


def admit_job(root: Path, job: Job, options: RunOptions, operator_config: OperatorConfig) -> Job:
    """Return the job with the permissions, limits and warnings that follow from its options.

    Raises:
        UsageError: The policy can never be met, or the settings need trust that they lack.
    """
    settings = job.source.settings
    _require_signers(options)
    warnings = [
        *job.warnings,
        *_policy_warnings(options.policy_options, job.spec.agents),
        *_check_privileged_settings(root, job.source, options, operator_config),
        *_container_warnings(job.source, options),
    ]
    check_host_hooks(job.source, job.spec.hooks, job.spec.hook_files, options, operator_config)

    changes: dict[str, object] = {
        "read_only": not {"read-only", "reviewer"}.isdisjoint(options.policy_options.permissions)
    }
    if options.trusted:
        changes["quota"] = settings.privileged.quota
        # `--merge direct` outranks the settings' `pr`.
        overruled = job.spec.promote and settings.by_pull_request
        if settings.privileged.pushes and not overruled:
            changes["pull_request"] = True
    return replace(job, spec=job.spec.model_copy(update=changes), warnings=warnings)


def check_host_hooks(
    settings_file: SettingsFile,
    hooks: Iterable[Hook],
    files_digest: str | None,
    options: RunOptions,
    operator_config: OperatorConfig,
) -> None:
    """Check that each hook that would run unconfined is allowed by the policy, and is as the operator last read it.

    Raises:
        UsageError: The policy denies a hook, or the settings or the hooks' files (`files_digest`) are not trusted.
    """
    for hook in hooks:
        facts = hook_facts(hook, load_backend(options.sandbox).confinement)
        if facts["confined"]:
            continue
        problem = f"the {hook.event} hook {one_line(hook.script)} would run on the host"
        ruling = options.rules.judge("scheduler", "hook", None, facts)
        if not ruling.allowed:
            reason = options.rules.explain(ruling.rules + ruling.errors)
            raise UsageError(f"{problem}, which the policy denies: {reason}.")
        if not options.trusted or operator_config.trusted.get(hooks_pin(settings_file)) != files_digest:
            raise UsageError(
                f"{problem}, and {settings_file.path.name} or a file of the hooks is not trusted as it is now. "
                f"Read them, with all in {HOOKS_FOLDER}/, then: bernstein trust {os.path.relpath(settings_file.path)}"
            )


def _require_signers(options: RunOptions) -> None:
    """Refuse a policy that asks for signatures if nobody is allowed to sign."""
    rules = options.rules.by_id.values()
    need_signatures = [rule for rule in rules if rule.reads & SIGNED_FACTS and rule.file != "standard.cedar"]
    if need_signatures and SIGNERS not in options.rules.sources:
        rule = need_signatures[-1]
        if options.organisations:
            raise UsageError(
                f"rule {rule.id} in {rule.file} needs signatures, and the policy of {options.organisations[0]} lists "
                "no SSH key that is valid now, or says `signatures: false`. Ask an administrator."
            )
        raise UsageError(
            f"rule {rule.id} in {rule.file} needs signatures. Name the people who may sign, with "
            "--allowed-signers FILE or `allowed_signers:` in the settings. Each line is: NAME ssh-ed25519 AAAA…"
        )


def _policy_warnings(policy_options: PolicyOptions, agents: Collection[str]) -> Iterator[str]:
    """Warn of policy options that have no effect, and so may be mistakes."""
    signer_files = list(dict.fromkeys(one_line(str(path.resolve())) for path in policy_options.allowed_signers))
    for ignored in signer_files[1:]:
        yield f"the allowed signers are those in {signer_files[0]}, so {ignored} has no effect"
    known = {*agents, *get_args(Provider), "google"}
    named = set(policy_options.denied_providers).union(*policy_options.allowed_providers)
    if unknown := sorted(name for name in named if name.islower() and name not in known):
        yield f"model_policy names {', '.join(unknown)}, which no agent here uses"


def _check_privileged_settings(
    root: Path, settings_file: SettingsFile, options: RunOptions, operator_config: OperatorConfig
) -> list[str]:
    """Return warnings of privileged settings that are ignored. Untrusted ones that read a secret are refused."""
    privileged, path = settings_file.settings.privileged, settings_file.path
    if options.trusted:
        if options.airgap and (privileged.allow_network or privileged.allow_index):
            return [f"under airgap only flags open the network, so {path.name} does not"]
        return []
    requested = one_line("; ".join(privileged.describe()), 600)
    state = "has changed since it was trusted" if path_key(path) in operator_config.trusted else "is not trusted"
    remedy = "Read it, then: bernstein trust"
    if path.parent != root / settings_file.project_folder or path.stem != "bernstein":
        remedy += f" {os.path.relpath(path)}"
    if privileged.secrets:
        raise UsageError(f"{path.name} {state}, and asks for {requested}. {remedy}")
    return [f"{path.name} {state}, so these have no effect: {requested}. {remedy}"] if requested else []


def _container_warnings(settings_file: SettingsFile, options: RunOptions) -> list[str]:
    """Warn of settings that only a container sandbox uses, if the run has another kind."""
    privileged = settings_file.settings.privileged
    keys = []
    if privileged.image is not None:
        keys.append("image")
    if privileged.quota.cpus != Quota().cpus:
        keys.append("limits.cpus")
    if not keys or load_backend(options.sandbox).capabilities.runs_image:
        return []
    return [f"only a container sandbox uses {' and '.join(keys)}, and this run has none"]
