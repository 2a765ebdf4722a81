"""Tests a model endpoint and its key for `doctor`, at no cost."""

import asyncio

from bernstein.api.setup.findings import Finding
from bernstein.config.options import ResolvedPolicy
from bernstein.engine.operator.gate import OperatorGate
from bernstein.evidence.facts import endpoint_facts, unlisted_endpoints
from bernstein.evidence.records.events import Done
from bernstein.evidence.records.network import authority
from bernstein.evidence.records.operator_actions import ProbeEndpoint
from bernstein.gateway.accounts.account import Account, ModelAccess
from bernstein.gateway.accounts.credentials import RenewableCredential
from bernstein.gateway.providers.errors import classify_error
from bernstein.gateway.upstream import UpstreamError, Upstreams
from bernstein.git.repository import Repository
from bernstein.log.store import Store

PROBE_TIMEOUT_S = 15


async def probe_endpoint(
    owner: str, account: Account, repo: Repository | None, policy: ResolvedPolicy, obstacle: str
) -> Finding:
    """Ask an endpoint for its list of models, with a permit.

    `owner` is the provider or the agent that uses it. `obstacle` says what must be done first, if anything must.
    """
    endpoint, source = account.endpoint, account.credential.source
    title = f"endpoint {owner}"
    address = authority(endpoint.host, endpoint.port)
    if obstacle or not repo:
        return Finding(title, "warning", f"{address} was not tried.", obstacle)
    flags = "".join(f" --allow-network {missing}" for missing in unlisted_endpoints(policy.allow_network, endpoint))
    if endpoint.cloud or isinstance(account.credential, RenewableCredential):
        if policy.airgap and flags:
            return Finding(title, "problem", f"{address} is not named.", f"Add{flags}")
        return Finding(title, "ok", f"{address} is not tried here. A run pauses at its first call if that is refused.")

    operator_gate = OperatorGate(Store(repo.root).writer(), rules=policy.rules)
    upstreams = Upstreams({owner: ModelAccess((account,), {})})
    facts = endpoint_facts(policy.allow_network, endpoint)
    permit = await operator_gate.permit(ProbeEndpoint(endpoint=endpoint), facts, f" Add{flags}")
    status, body = None, b""
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_S), upstreams.list_models(permit, account) as reply:
            status, body = reply.status, await anext(reply.body, b"")
    except (UpstreamError, TimeoutError) as error:
        cause = str(error) or f"nothing came in {PROBE_TIMEOUT_S} s"
        remedy = f"Start the server, or fix {account.url_source}."
        return Finding(title, "problem", f"No reply from {address}: {cause}.", remedy)
    finally:
        await upstreams.close()
        await operator_gate.record(Done(permit=permit.seq, worked=status == 200))
    if classify_error(status, body) == "provider_auth":
        key_variable = "server.key_variable" if endpoint.account else account.api.key_variable
        remedy = f"Fix {source or key_variable}, or add credit."
        return Finding(title, "problem", f"{address} refuses the key ({status}).", remedy)
    if status != 200:
        detail = f"{address} answers, with {status} to a request for its models, so the key is unchecked."
        remedy = f"If the server should list its models, check the path in {account.url_source}."
        return Finding(title, "warning", detail, remedy)
    return Finding(title, "ok", f"{address} answers and takes the key." if source else f"{address} answers.")
