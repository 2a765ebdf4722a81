"""Who is asking: the operator, a reviewer or a worker. And the permit to listen at all."""

import asyncio
import hmac
import os
import secrets
import socket
from dataclasses import dataclass
from typing import Literal

from bernstein.api.projection import Board
from bernstein.config.options import Terms
from bernstein.engine.control.commands import Giver, spawn_of
from bernstein.engine.operator.gate import Desk
from bernstein.errors import RequestError, UsageError
from bernstein.evidence.records.actions import Facts
from bernstein.evidence.records.network import authority, is_this_machine, literal, reach
from bernstein.evidence.records.operator_actions import Listen
from bernstein.evidence.records.text import one_line
from bernstein.evidence.state import RunState
from bernstein.identity.bearer_tokens import VARIABLES, Holder, bearer
from bernstein.identity.tokens import session_of
from bernstein.policy.rules import Rules


@dataclass(frozen=True)
class Caller:
    kind: Literal["operator", "reviewer", "worker"]
    giver: Giver
    run: str | None = None
    task: str | None = None
    """A worker's own."""


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := literal(host)) and address.is_loopback)


def _open_port(place: Listen) -> socket.socket:
    family = socket.AF_INET6 if ":" in place.host else socket.AF_INET
    return socket.create_server((place.host, place.port), family=family, backlog=2048)


class Access:
    def __init__(self, board: Board, log_id: str, way: str = "api") -> None:
        self._board, self._way = board, way
        self.required = os.environ.get("BERNSTEIN_AUTH_DISABLED", "").strip().lower() not in ("1", "true", "yes", "on")
        self.tokens: dict[Holder, str] = {holder: bearer(log_id, holder) for holder in VARIABLES}
        self.link_token = secrets.token_urlsafe(32)
        """The operator's in a browser. It ends with this process."""
        self._nobody = Giver(f"{way}:anonymous")
        self._listening: Facts = {}
        self._objections: dict[str, str] = {}
        """By a policy's digest: what it has against this server for taking no token."""
        if self.tokens["operator"] == self.tokens["reviewer"]:
            raise UsageError("the reviewers' token is the same as the operator's. Change one.")

    def by_static_token(self, token: str) -> Caller | None:
        known = {
            self.tokens["operator"]: Caller("operator", Giver(f"{self._way}:operator")),
            self.tokens["reviewer"]: Caller("reviewer", Giver(f"{self._way}:reviewer")),
            self.link_token: Caller("operator", Giver("web:operator")),
        }
        given = token.encode(errors="replace")
        return next((caller for secret, caller in known.items() if hmac.compare_digest(secret.encode(), given)), None)

    def by_session(self, token: str) -> Caller | None:
        """It blocks. A session token lives only while its agent runs."""
        view = self._board.refresh()
        run_id, token_id = session_of(token, view.signers.private_keys()) or ("", "")
        state = None if view.problem else view.runs.get(run_id)
        if state and (spawn := spawn_of(state, token_id)) and self._board.is_live(state):
            return Caller("worker", Giver("worker", token_id), run_id, spawn.task)
        return None

    def anonymous(self) -> Caller | None:
        return None if self.required else Caller("operator", self._nobody)

    def admit(self, state: RunState, giver: Giver) -> None:
        """A run whose own rules would not let this server listen without tokens takes no command without one."""
        if self.required or giver.by != self._nobody.by:
            return
        if (digest := state.policy or "") not in self._objections:
            rules = Rules.recorded(self._board.blobs.get(digest))
            ruling = rules.judge("operator", "listen", None, rules.told("listen", self._listening))
            against = [*(rule for rule in ruling.rules if "authenticated" in rules.by_id[rule].reads), *ruling.errors]
            self._objections[digest] = rules.explain(against) if against and not ruling.allowed else ""
        if why := self._objections[digest]:
            raise RequestError(403, f"the policy of run {state.run_id} denies this: {why}. Send the operator's token.")

    def listen(self, desk: Desk | None, host: str, port: int, terms: Terms) -> socket.socket:
        """With no `desk`, as on a damaged log, the policy still judges the port and its verdict is not logged."""
        rules = [rule for rule in reach(terms.allow_network + terms.allow_index).rules if not rule.is_everything]
        names = (host, "127.0.0.1", "localhost", "::1") if is_this_machine(host) else (host,)
        self._listening = {
            "host": host,
            "port": port,
            "loopback": is_loopback(host),
            "authenticated": self.required,
            "agents_reach_it": any(rule.names(name, port or rule.port or 1) for rule in rules for name in names),
        }

        async def bind() -> socket.socket:
            remedy = " Unset BERNSTEIN_AUTH_DISABLED." * (not self.required)
            action = Listen(host=host, port=port, authenticated=self.required)
            if desk:
                async with desk.effect(action, self._listening, remedy) as permit:
                    return _open_port(permit.redeem())
            assert terms.rules
            ruling = terms.rules.judge("operator", action.kind, None, terms.rules.told(action.kind, self._listening))
            if not ruling.allowed:
                raise UsageError(
                    f"the policy denies this: {terms.rules.explain(ruling.rules + ruling.errors)}.{remedy}"
                )
            return _open_port(action)

        try:
            return asyncio.run(bind())
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            why = os.strerror(number) if number > 0 else "no such address"
            remedy = "Choose another with --port or --host."
            raise UsageError(f"cannot listen on {one_line(authority(host, port))} ({why}). {remedy}") from error
