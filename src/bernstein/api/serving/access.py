"""Authenticates a server's callers as the operator, a reviewer or a worker, and gets the permit to listen on a port."""

import asyncio
import hmac
import os
import secrets
import socket
from dataclasses import dataclass
from typing import Literal

from bernstein.api.serving.projection import RunProjection
from bernstein.config.options import ResolvedPolicy
from bernstein.engine.control.commands import Principal, spawn_of
from bernstein.engine.operator.gate import OperatorGate
from bernstein.engine.session.worker_routes import may_read
from bernstein.errors import RequestError, UsageError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.network import authority, is_this_machine, parse_allowlist, parse_ip_literal
from bernstein.evidence.records.operator_actions import Listen
from bernstein.evidence.state import RunState
from bernstein.identity.bearer_tokens import VARIABLES, Holder, bearer_token
from bernstein.identity.tokens import session_of
from bernstein.policy.rules import Rules
from bernstein.text.display import one_line

__all__ = ["Authenticator", "Caller", "ResolvedPolicy", "authority", "is_ip_address", "is_loopback"]


@dataclass(frozen=True)
class Caller:
    """Who sent a request. A worker is a running agent that holds its attempt's session token."""

    kind: Literal["operator", "reviewer", "worker"]
    principal: Principal
    run: str | None = None
    task: str | None = None
    """A worker's own task, which belongs to `run`."""

    def require_may_read(self, state: RunState, task_id: str) -> None:
        """Answer 403 if the caller is a worker, and the task is neither its own nor one of its subtasks."""
        if self.task and not may_read(state, self.task, task_id):
            raise RequestError(403, "a worker reads only its own task and its subtasks.")


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := parse_ip_literal(host)) and address.is_loopback)


def is_ip_address(host: str) -> bool:
    return parse_ip_literal(host) is not None


def _open_port(action: Listen) -> socket.socket:
    family = socket.AF_INET6 if ":" in action.host else socket.AF_INET
    return socket.create_server((action.host, action.port), family=family, backlog=2048)


class Authenticator:
    """One server's tokens. `front_end`, such as `api` or `mcp`, is logged with each command that its callers give."""

    def __init__(self, projection: RunProjection, log_id: str, front_end: str = "api") -> None:
        self._projection = projection
        self._front_end = front_end
        self.required = os.environ.get("BERNSTEIN_AUTH_DISABLED", "").strip().lower() not in ("1", "true", "yes", "on")
        self.tokens: dict[Holder, str] = {holder: bearer_token(log_id, holder) for holder in VARIABLES}
        self.link_token = secrets.token_urlsafe(32)
        """The token that signs a browser in as the operator. It is valid only until this process ends."""
        self._anonymous = Principal(f"{front_end}:anonymous")
        self._listen_facts: Facts = {}
        self._denials_by_policy: dict[str, str] = {}
        """By a policy's digest, why that policy forbids this server to go without tokens. Empty if it does not."""
        if self.tokens["operator"] == self.tokens["reviewer"]:
            raise UsageError("the reviewers' token is the same as the operator's. Change one.")

    def by_static_token(self, token: str) -> Caller | None:
        """Return the caller whose token this is, if it is the operator's, the reviewers' or the browser's."""
        known = {
            self.tokens["operator"]: Caller("operator", Principal(f"{self._front_end}:operator")),
            self.tokens["reviewer"]: Caller("reviewer", Principal(f"{self._front_end}:reviewer")),
            self.link_token: Caller("operator", Principal("web:operator")),
        }
        presented = token.encode(errors="replace")
        return next(
            (caller for secret, caller in known.items() if hmac.compare_digest(secret.encode(), presented)), None
        )

    def by_session_token(self, token: str) -> Caller | None:
        """Return the worker whose session token this is, if its agent is still running. This call blocks."""
        view = self._projection.refresh()
        run_id, token_id = session_of(token, view.key_history.private_keys()) or ("", "")
        state = None if view.problem else view.runs.get(run_id)
        if state and (spawn := spawn_of(state, token_id)) and self._projection.is_live(state):
            return Caller("worker", Principal("worker", token_id), run_id, spawn.task)
        return None

    def anonymous(self) -> Caller | None:
        """Return the caller for a request with no token: the operator if authentication is off, and otherwise None."""
        return None if self.required else Caller("operator", self._anonymous)

    def check_may_command(self, state: RunState, principal: Principal) -> None:
        """Refuse a command that came without a token, if the run's own policy forbids listening without tokens."""
        if self.required or principal.by != self._anonymous.by:
            return
        if (digest := state.policy or "") not in self._denials_by_policy:
            rules = Rules.recorded(self._projection.blobs.get(digest))
            ruling = rules.judge("operator", "listen", None, rules.declared_only("listen", self._listen_facts))
            denying_rules = [
                *(rule for rule in ruling.rules if "authenticated" in rules.by_id[rule].reads),
                *ruling.errors,
            ]
            self._denials_by_policy[digest] = (
                rules.explain(denying_rules) if denying_rules and not ruling.allowed else ""
            )
        if reason := self._denials_by_policy[digest]:
            raise RequestError(
                403, f"the policy of run {state.run_id} denies this: {reason}. Send the operator's token."
            )

    def listen(self, operator_gate: OperatorGate | None, host: str, port: int, policy: ResolvedPolicy) -> socket.socket:
        """Open the port if the policy allows it.

        Without an operator gate, as on a damaged log, the policy still judges the action but the verdict is not logged.
        """
        rules = [
            rule for rule in parse_allowlist(policy.allow_network + policy.allow_index).rules if not rule.is_everything
        ]
        names = (host, "127.0.0.1", "localhost", "::1") if is_this_machine(host) else (host,)
        self._listen_facts = {
            "host": host,
            "port": port,
            "loopback": is_loopback(host),
            "authenticated": self.required,
            "agents_reach_it": any(rule.names(name, port or rule.port or 1) for rule in rules for name in names),
        }

        async def bind() -> socket.socket:
            remedy = "" if self.required else " Unset BERNSTEIN_AUTH_DISABLED."
            action = Listen(host=host, port=port, authenticated=self.required)
            if operator_gate:
                async with operator_gate.effect(action, self._listen_facts, remedy) as permit:
                    return _open_port(permit.redeem())
            ruling = policy.rules.judge(
                "operator", action.kind, None, policy.rules.declared_only(action.kind, self._listen_facts)
            )
            if not ruling.allowed:
                raise UsageError(
                    f"the policy denies this: {policy.rules.explain(ruling.rules + ruling.errors)}.{remedy}"
                )
            return _open_port(action)

        try:
            return asyncio.run(bind())
        except (OSError, UnicodeError) as error:
            error_number = getattr(error, "errno", None) or 0
            reason = os.strerror(error_number) if error_number > 0 else "no such address"
            remedy = "Choose another with --port or --host."
            raise UsageError(f"cannot listen on {one_line(authority(host, port))} ({reason}). {remedy}") from error
