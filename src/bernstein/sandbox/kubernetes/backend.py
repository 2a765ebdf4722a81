"""Runs each command in a pod of its own, with one exec stream to that pod."""

import contextlib
import secrets
from collections.abc import Mapping, Sequence

from bernstein.evidence.records.environment import Confinement
from bernstein.sandbox.kubernetes.api import ClusterApi
from bernstein.sandbox.kubernetes.network_probe import CONNECT, IDLE, LISTEN, network_problem
from bernstein.sandbox.kubernetes.pod import START_TIMEOUT_S, Pod
from bernstein.sandbox.kubernetes.pod_spec import ROLE_LABEL, admission_changes, pod_manifest
from bernstein.sandbox.protocol import LostError, SandboxHost
from bernstein.sandbox.remote.base import PYTHON, RUN_LABEL, WAITING, Remote
from bernstein.text.display import one_line

SCHEDULING_TIMEOUT_S = 15
"""How long the first pod may wait for a node. Later pods get START_TIMEOUT_S, which lets a cluster scale up."""


class Kubernetes(Remote):
    """Runs each command in a new pod."""

    confinement = Confinement(backend="kubernetes", files=True, network=True, processes=True)
    counts_processes = False

    def __init__(self, host: SandboxHost) -> None:
        super().__init__(host)
        self._api = ClusterApi()

    async def _create(self, name: str, labels: Mapping[str, str], command: Sequence[str], *, join: bool) -> Pod:
        """Create a pod, refuse it if admission control weakened it, and wait until it runs."""
        requested = pod_manifest(name, labels, self.image, command, self.host.quota)
        created = await self._api.call("POST", "pods", requested)
        if altered := admission_changes(requested, created):
            remedy = f"It may be a way out or a secret. Turn that off for the namespace {self._api.namespace}."
            raise LostError(f"the cluster {one_line(altered[0])} the pod. {remedy}", retry=False)
        with contextlib.ExitStack() as cleanup:
            pod = cleanup.enter_context(contextlib.closing(Pod(self._api, created)))
            await pod.wait_until_running(START_TIMEOUT_S if self.digest else SCHEDULING_TIMEOUT_S)
            if join:
                await pod.join()
            cleanup.pop_all()
        return pod

    async def start(self, name: str, labels: Mapping[str, str]) -> Pod:
        return await self._create(name, {**labels, ROLE_LABEL: "sandbox"}, WAITING, join=True)

    async def remove(self, name: str) -> None:
        await self._api.call("DELETE", f"pods/{name}")

    async def listed(self) -> Mapping[str, str]:
        pods = (await self._api.call("GET", "pods", labelSelector=RUN_LABEL))["items"]
        return {pod["metadata"]["name"]: pod["metadata"]["labels"][RUN_LABEL] for pod in pods}

    async def isolated(self) -> bool:
        """Return whether the cluster blocks a sandbox's traffic. If not, `network_problem` says why."""
        async with contextlib.AsyncExitStack() as stack:

            async def start_probe_pod(code: str) -> Pod:
                stack.push_async_callback(self._discard, name := f"bernstein-{secrets.token_hex(8)}")
                pod = await self._create(
                    name, {RUN_LABEL: self.run_id, ROLE_LABEL: "probe"}, [*PYTHON, code], join=False
                )
                return stack.enter_context(contextlib.closing(pod))

            listener, control = await start_probe_pod(LISTEN), await start_probe_pod(IDLE)
            address = listener.latest["status"]["podIP"]
            before = await control.run_python(CONNECT, address, "10")
            from_sandbox = await self._run_python(CONNECT, address, "2")
            after = await control.run_python(CONNECT, address, "2")
        policies = (await self._api.call("GET", "networkpolicies"))["items"]
        if problem := network_problem(from_sandbox, (before, after), policies):
            self.network_problem = problem
        return problem is None
