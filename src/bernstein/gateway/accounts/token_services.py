"""Carries out, each under a permit, the effects with which a credential is renewed for one attempt's call."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from bernstein.evidence.records.actions import FetchCredential, KeepLogin
from bernstein.evidence.records.events import Done
from bernstein.evidence.records.network import authority, host_and_port
from bernstein.gateway.accounts.credentials import CredentialError
from bernstein.gateway.caller import Journal
from bernstein.gateway.upstream import UpstreamError, post_to_token_service
from bernstein.identity.cards import Grant
from bernstein.net.outbound import proxy_for
from bernstein.policy.gate import Denial, Permit


class PermittedTokenServices:
    """The `TokenServices` of one attempt."""

    def __init__(self, journal: Journal, grant: Grant) -> None:
        self._journal, self._grant = journal, grant

    async def _request(self, host: str, port: int) -> Permit[FetchCredential]:
        action = FetchCredential(task=self._grant.task, attempt=self._grant.attempt, host=host, port=port)
        verdict = await self._journal.request_permit("scheduler", action)
        if isinstance(verdict, Denial):
            is_unnamed = "airgap-token-service-named" in verdict.rules
            remedy = f". To allow it, add: --allow-network {authority(host, port)}" if is_unnamed else ""
            raise CredentialError(f"the policy denies this: {verdict.reason}{remedy}")
        return verdict

    async def permit(self, host: str, port: int) -> None:
        (await self._request(host, port)).redeem()

    async def post(self, url: str, fields: Mapping[str, str], *, as_json: bool) -> tuple[int, dict[str, Any]]:
        host, port = host_and_port(url)
        if proxy := proxy_for(host, port, secure=url.startswith("https:")):
            await self.permit(proxy.hop.host, proxy.hop.port)
        try:
            return await post_to_token_service(await self._request(host, port), url, proxy, fields, as_json=as_json)
        except UpstreamError as error:
            raise CredentialError(f"no reply from {host}: {error}", is_outage=error.kind == "outage") from error

    @contextlib.asynccontextmanager
    async def keeping_login(self) -> AsyncIterator[Permit[KeepLogin]]:
        action = KeepLogin(task=self._grant.task, attempt=self._grant.attempt, agent=self._grant.agent)
        permit = await self._journal.request_permit("scheduler", action)
        if isinstance(permit, Denial):
            raise CredentialError(f"the policy denies saving its new tokens: {permit.reason}")
        worked = False
        try:
            yield permit
            worked = True
        finally:
            await self._journal.record(Done(permit=permit.seq, worked=worked))
