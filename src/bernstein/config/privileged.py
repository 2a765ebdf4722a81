"""What a settings file asks for that only the operator can grant. It counts once `bernstein trust` has pinned it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bernstein.config.fields import Fields, is_off, text
from bernstein.config.webhooks import Webhook, read_webhooks
from bernstein.evidence.records.manifest import Manifest
from bernstein.evidence.records.mcp import McpSettings
from bernstein.evidence.records.network import rules_from
from bernstein.evidence.records.spec import Quota
from bernstein.evidence.records.text import one_line

IMAGE = re.compile(r"[A-Za-z0-9](?!.*\.\.)[A-Za-z0-9_.:/@-]{0,400}")
_BACKEND = re.compile(r"[\w.-]{1,64}")
_LEAST = {"processes": 16, "memory_mb": 64, "file_mb": 1, "cpus": 1}


@dataclass(frozen=True)
class Wishes:
    allow_network: tuple[str, ...]
    allow_index: tuple[str, ...]
    mounts: tuple[str, ...]
    sandbox: str | None
    image: str | None
    quota: Quota
    secrets: dict[str, str]
    """What reads a file or a variable of the operator's, by its place in the settings. It is refused until trusted."""
    trifecta_exception: str
    public: bool
    webhooks: tuple[Webhook, ...]
    pushes: bool

    def capped_quota(self) -> Quota:
        """Lowering a limit needs no trust."""
        return Quota(**{name: min(value, getattr(self.quota, name)) for name, value in Quota()})

    def agents_with_secrets(self) -> set[str]:
        return {place.partition(".")[2].rpartition(".")[0] for place in self.secrets if place.startswith("agents.")}

    def described(self) -> list[str]:
        """Each widening, for a person to judge."""
        lists = {"allow_network": self.allow_network, "allow_index": self.allow_index, "mounts": self.mounts}
        found = [f"{key}: {', '.join(values)}" for key, values in lists.items() if set(values) - {"none"}]
        found += ["sandbox: worktree, which runs the repository's code unconfined"] * (self.sandbox == "worktree")
        found += [f"sandbox: {self.sandbox}"] * (self.sandbox not in (None, "bubblewrap", "worktree"))
        found += [f"image: {self.image}"] * bool(self.image)
        found += [f"limits.{name}: {value}" for name, value in self.quota if value > getattr(Quota(), name)]
        found += [f"allow_trifecta: {self.trifecta_exception}"] * bool(self.trifecta_exception)
        found += ["public_repository, so that its files do not count as private data"] * self.public
        found += ["pushing each run's branch and opening a pull request"] * self.pushes
        found += [webhook.described() for webhook in self.webhooks]
        return found + [f"{place}: {what}" for place, what in self.secrets.items()]


def _secrets(agent: str, manifest: Manifest, shipped: Manifest | None) -> dict[str, str]:
    def reads(files: Iterable[str], variables: Iterable[str], hosts: Iterable[str]) -> str:
        read = [*files, *(f"${name}" for name in variables if name)]
        return f"it reads {', '.join(read) or 'nothing'} and reaches {', '.join(hosts)}"

    found = {}
    if login := manifest.login:
        variables = (login.folder_variable, *login.variables)
        found[f"agents.{agent}.login"] = reads([f"~/{login.file}"], variables, (*login.hosts, login.refresh_host))
    if key := manifest.own_key:
        found[f"agents.{agent}.own_key"] = reads((), key.variables + key.settings, key.hosts)
    if (server := manifest.server) and server != (shipped and shipped.server):
        variables = tuple(value for name, value in server if name.endswith("_variable"))
        hosts = filter(None, [*(f"${name}" for name in server.url_variables), server.url])
        found[f"agents.{agent}.server"] = reads((), variables, hosts)
    return found


def read_wishes(
    fields: Fields,
    own_agents: Mapping[str, Manifest],
    built_in: Mapping[str, Manifest],
    mcp: Mapping[str, McpSettings],
    *,
    by_pull_request: bool,
) -> Wishes:
    limits = fields.section("limits")
    numbers = {
        name: limits.integer(name, least, 4_000_000 if name == "processes" else 10**9) for name, least in _LEAST.items()
    }
    limits.finish()
    # The original's `sandbox` is a mapping that asks for a container, and is left for `finish` to judge.
    written = fields.peek("sandbox")
    named = written is not None and isinstance(written.value, str) and not is_off(written)
    excepted = fields.take("allow_trifecta")
    if excepted and str(excepted.value).strip().lower() in ("true", "yes", "on", "1"):
        raise excepted.error('allow_trifecta needs a reason for the log, such as: "our own team writes every ticket"')
    return Wishes(
        trifecta_exception=one_line(text(excepted, "allow_trifecta")) if excepted and not is_off(excepted) else "",
        pushes=bool(fields.flag("auto_pr")) or by_pull_request,
        webhooks=read_webhooks(fields),
        public=bool(fields.flag("public_repository")),
        allow_network=_rules(fields, "allow_network"),
        allow_index=_rules(fields, "allow_index"),
        mounts=tuple(fields.texts("mounts")),
        sandbox=_name(fields, "sandbox", _BACKEND).lower() if named else None,
        image=_name(fields, "image", IMAGE) or None,
        quota=Quota(**{name: number for name, number in numbers.items() if number}),
        secrets={
            place: what
            for name, manifest in own_agents.items()
            for place, what in _secrets(name, manifest, built_in.get(name)).items()
        }
        | {
            f"mcp_servers.{name}": f"it reads ${', $'.join(kept.variables)}" + f" for {kept.host}" * bool(kept.host)
            for name, server in mcp.items()
            if (kept := server.for_the_record()).variables
        },
    )


def _name(fields: Fields, key: str, pattern: re.Pattern[str]) -> str:
    node = fields.take(key)
    name = text(node, key).strip() if node and not is_off(node) else ""
    if node and name and not pattern.fullmatch(name):
        raise node.error(f'{key}: "{one_line(name)}" is not the name of one.')
    return name


def _rules(fields: Fields, name: str) -> tuple[str, ...]:
    node = fields.peek(name)
    try:
        return rules_from(filter(str.strip, fields.texts(name)))
    except ValueError as error:
        assert node
        raise node.error(f"{name}: {error}") from error
