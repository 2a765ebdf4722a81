"""The back end for `--sandbox kubernetes`: a pod for each command, and one exec stream to that pod."""

import asyncio
import contextlib
import json
import logging
import os
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import yaml  # type: ignore[import-untyped]
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from bernstein.evidence.records.environment import Confinement, Placement
from bernstein.sandbox.protocol import LimitError, LostError, SandboxHost, StreamKilledError
from bernstein.sandbox.remote.base import JOIN, RUN_LABEL, WAITING, WRITABLE, Remote
from bernstein.sandbox.remote.link import first_of
from bernstein.text.display import one_line

MANIFESTS = Path(__file__).with_suffix(".yaml")
ROLE_LABEL = "bernstein-role"
PROBE_PORT = 18053
REQUEST_TIMEOUT_S = 30
START_TIMEOUT_S = 600
CAUSE_TIMEOUT_S = 15
"""How long to wait for the cluster to say why a pod's stream broke."""
WATCH_S = 120
"""A watch is restarted this often, because a load balancer may silently drop an idle one."""
SCHEDULING_TIMEOUT_S = 15
"""How long the first pod may wait for a node. Later pods get START_TIMEOUT_S, which lets a cluster scale up."""

_PYTHON = ("python3", "-I", "-S", "-c")
_LISTEN = f"""
import socket, time
family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
server = socket.create_server(("", {PROBE_PORT}), family=family, dualstack_ipv6=family == socket.AF_INET6)
time.sleep({START_TIMEOUT_S})
"""
_IDLE = f"import time; time.sleep({START_TIMEOUT_S})"
_CONNECT = f"""
import socket, sys, time
for _ in range(int(sys.argv[2])):
    began = time.monotonic()
    try:
        socket.create_connection((sys.argv[1], {PROBE_PORT}), 1.5)
    except OSError:
        time.sleep(max(0, began + 0.5 - time.monotonic()))
    else:
        sys.exit(print("reached"))
print("blocked")
"""
_IMAGE_ERRORS = ("ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ImageInspectError")
_STDIN, _STDOUT, _STATUS = b"\0", b"\1", b"\3"
"""The first byte of a message in an exec stream, which names its channel."""
Json = dict[str, Any]
_config: Any = config  # it has no annotations


def _current_context(files: Sequence[str]) -> str | None:
    """Return the context to use. As with kubectl the first file that names one wins; the client would take the last."""
    contexts = (yaml.safe_load(Path(file).read_bytes()).get("current-context") for file in files)
    return os.environ.get("BERNSTEIN_KUBERNETES_CONTEXT") or next(filter(None, contexts), None)


def _raise_plugin_errors(record: logging.LogRecord) -> bool:
    """Raise the errors that the client logs. If a credential plugin fails, the client would go on as another user."""
    if record.levelno >= logging.ERROR:
        raise config.ConfigException(f"its credential plugin failed. Log in again: {record.getMessage()[:600]}")
    return False


_config.kube_config.logger.addFilter(_raise_plugin_errors)


class _Api:
    """A client for one namespace of the cluster. Every failure is raised as a LostError."""

    def __init__(self) -> None:
        self.namespace = os.environ.get("BERNSTEIN_KUBERNETES_NAMESPACE", "")
        self._settings = Configuration()
        self._login_lock = asyncio.Lock()
        self._loader: Any = None
        self._tls_by_certificate: dict[str | None, ssl.SSLContext] = {}

    async def _log_in(self) -> None:
        """Load or refresh the credentials.

        The kubeconfig is read only once, so that a run stays on its cluster. A credential plugin runs again when its
        token expires.
        """
        file = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: ASYNC240
        existing_files = list(filter(os.path.exists, map(os.path.expanduser, file.split(os.pathsep))))
        if self._loader:
            await self._loader.load_and_set(self._settings)
        elif existing_files:
            self._loader = await _config.load_kube_config(
                file, _current_context(existing_files), self._settings, persist_config=False
            )
            self.namespace = self.namespace or self._loader.current_context["context"].get("namespace", "")
        elif "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG"):
            _config.load_incluster_config(self._settings)
        else:
            raise LostError(f"there is no kubeconfig at {file}. Set KUBECONFIG to your cluster's.", retry=False)
        self.namespace = self.namespace or "bernstein"
        if not re.fullmatch("[a-z0-9-]{1,63}", self.namespace):
            raise LostError(f'"{one_line(self.namespace)}" cannot be the name of a namespace.', retry=False)
        if (certificate := self._settings.cert_file) not in self._tls_by_certificate:
            self._tls_by_certificate = {certificate: RESTClientObject(self._settings).ssl_context}

    async def _session(self) -> aiohttp.ClientSession:
        try:
            async with self._login_lock:
                try:
                    await self._log_in()
                finally:
                    # The client copies the private key to a temporary file, which a kill would leave behind.
                    _config.kube_config._cleanup_temp_files()
            token = await self._settings.get_api_key_with_prefix("BearerToken")
            server = urlsplit(self._settings.host)
        except yaml.YAMLError as error:
            # Its message would quote the file, which holds secrets.
            raise LostError("the kubeconfig is not valid YAML. Fix it, or set KUBECONFIG.", retry=False) from error
        except (config.ConfigException, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            reason = one_line(str(error)).rstrip(".")
            raise LostError(f"the kubeconfig cannot be used: {reason}.", retry=False) from error
        # aiohttp's own reading of the environment would also send the cluster a password from ~/.netrc.
        proxy = None if proxy_bypass(server.netloc) else getproxies().get(server.scheme)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls_by_certificate[self._settings.cert_file]),
            headers={"authorization": token.strip()} if token else {},
            proxy=self._settings.proxy or proxy,
            timeout=aiohttp.ClientTimeout(connect=REQUEST_TIMEOUT_S),
            read_bufsize=2**21,
        )

    def _url(self, path: str, query: Mapping[str, object]) -> str:
        group = "apis/networking.k8s.io" if path == "networkpolicies" else "api"
        return f"{self._settings.host}/{group}/v1/namespaces/{self.namespace}/{path}?{urlencode(query, doseq=True)}"

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[aiohttp.ClientSession]:
        try:
            async with await self._session() as session:
                yield session
        except aiohttp.WSServerHandshakeError as error:
            raise self._error_for_status(error.status, "it would not open a stream to the pod (pods/exec)") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            reason = one_line(str(error)) or "no answer"
            raise LostError(f"the cluster at {self._settings.host} cannot be reached: {reason}", retry=True) from error

    def _error_for_status(self, status: int, message: str) -> LostError:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            message = json.loads(message)["message"]
        message = one_line(message[:600])
        if "exceeded quota" in message:
            return LostError(f"the quota is full: {message}. Raise it, or lower --max-agents or `limits`.", retry=True)
        if status == 401:
            return LostError("the cluster does not accept the kubeconfig's credentials. Log in again.", retry=False)
        remedy = f" The namespace {self.namespace} needs what is in {MANIFESTS}" if status in (403, 404) else ""
        # A namespace that was made a moment ago has no account for pods yet.
        is_transient = status not in (403, 422) or "service account" in message
        return LostError(f"the cluster refused ({status}): {message}.{remedy}", retry=is_transient)

    @contextlib.asynccontextmanager
    async def _reply(self, method: str, path: str, body: Json | None, query: Json) -> AsyncIterator[Any]:
        async with self._connected() as session:
            url, name = self._url(path, query), self._settings.tls_server_name
            async with session.request(method, url, json=body, server_hostname=name, allow_redirects=False) as reply:
                if reply.status >= 300 and (method, reply.status) != ("DELETE", 404):
                    raise self._error_for_status(reply.status, await reply.text(errors="replace"))
                yield reply

    async def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        """Send a request for a resource in the namespace, and return the reply's JSON."""
        async with self._reply(method, path, body, query) as reply, asyncio.timeout(REQUEST_TIMEOUT_S):
            if not (isinstance(answer := await reply.json(), dict) and "kind" in answer):
                raise LostError(f"{self._settings.host} is no Kubernetes cluster. Fix the kubeconfig.", retry=False)
            return answer

    async def changes(self, name: str, version: str) -> AsyncIterator[Json]:
        """Yield the changes to a pod since this resource version, for up to WATCH_S."""
        query = {"watch": 1, "fieldSelector": f"metadata.name={name}", "resourceVersion": version}
        async with self._reply("GET", "pods", None, query | {"timeoutSeconds": WATCH_S}) as reply:
            async for line in reply.content:
                yield json.loads(line)

    @contextlib.asynccontextmanager
    async def execute(self, name: str, argv: Sequence[str], *, stdin: bool) -> AsyncIterator[Any]:
        """Run a command in a pod, and yield the WebSocket that carries its input and output."""
        async with self._connected() as session:
            url = self._url(f"pods/{name}/exec", {"command": argv, "stdin": int(stdin), "stdout": 1})
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                stream = await session.ws_connect(
                    url, protocols=["v4.channel.k8s.io"], server_hostname=self._settings.tls_server_name
                )
            async with stream:
                yield stream


def _admission_changes(requested: Json, created: Json) -> list[str]:
    """Describe each way in which admission control has weakened the pod.

    Admission control may still choose the node, the image and plain variables.
    """
    requested_spec, spec = requested["spec"], created["spec"]
    names = [item["name"] for kind in ("containers", "initContainers", "volumes") for item in spec.get(kind, [])]
    if added := [name for name in names if not re.fullmatch(r"sandbox|folder-\d", name)]:
        return [f"added {', '.join(added)} to"]
    container = spec["containers"][0]
    unchanged = {
        "the labels": requested["metadata"]["labels"].items() <= created["metadata"].get("labels", {}).items(),
        "the volumes": [list(item.keys() - {"name"}) for item in spec["volumes"]] == [["emptyDir"]] * len(WRITABLE),
        "the securityContext": container.get("securityContext") == requested_spec["containers"][0]["securityContext"]
        and requested_spec["securityContext"].items() <= spec["securityContext"].items(),
        "the namespaces": not any(map(spec.get, ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"))),
        "the secrets": not container.get("envFrom")
        and not any("secretKeyRef" in item.get("valueFrom", {}) for item in container.get("env", [])),
    }
    return [f"changed {aspect} of" for aspect, is_same in unchanged.items() if not is_same]


def egress_policy_gap(policies: Sequence[Json]) -> str | None:
    """Return why a namespace's NetworkPolicies may let a sandbox out even if they are enforced, or None."""
    specs = {policy["metadata"]["name"]: policy["spec"] for policy in policies}
    for name, spec in specs.items():
        if spec.get("egress") and spec.get("podSelector", {}).get("matchLabels", {}).get(ROLE_LABEL) != "probe":
            return f"the NetworkPolicy {one_line(name)} may let a sandbox out"
    # Without such a policy, the probe may have been blocked only by the listener's ingress rules.
    if not any("Egress" in spec["policyTypes"] and not spec.get("podSelector") for spec in specs.values()):
        return "no NetworkPolicy denies egress to every pod in the namespace"
    return None


def _terminated(pod: Json) -> Json:
    """Return the `terminated` state of the pod's container, which is empty until the container ends."""
    return dict((pod.get("status", {}).get("containerStatuses") or [{}])[0].get("state", {}).get("terminated", {}))


def _why_ended(pod: Json) -> LostError | LimitError | None:
    """Return the error that says why the pod has ended, or None if it has not."""
    status = pod.get("status", {})
    name = pod["metadata"]["name"]
    terminated = _terminated(pod)
    disruptions = [condition for condition in status.get("conditions", []) if condition["type"] == "DisruptionTarget"]
    if terminated.get("reason") == "OOMKilled":
        return LimitError("memory_mb")
    if eviction := next(
        (condition for condition in disruptions if condition["status"] == "True"), status.get("reason") and status
    ):
        description = f"was evicted ({eviction.get('reason')}): {eviction.get('message', '')}"
    elif "deletionTimestamp" in pod["metadata"]:
        description = "was deleted"
    elif terminated:
        # Once a container has run, the message is whatever its command wrote to /dev/termination-log.
        message = terminated.get("reason") not in ("Completed", "Error") and terminated.get("message")
        description = f"ended with code {terminated.get('exitCode')}: {message or terminated.get('reason')}"
    else:
        return None
    return LostError(f"the pod {name} {one_line(description[:600]).rstrip('.')}.", retry=True)


class _Pod:
    """One pod, which implements `remote.base.Container`.

    The pod is watched for its whole life, because an evicted pod soon disappears, and the reason with it.
    """

    placement: Placement

    def __init__(self, api: _Api, pod: Json) -> None:
        self._api = api
        self.latest = pod
        """The pod as the cluster last described it."""
        self.name = pod["metadata"]["name"]
        self._changed = asyncio.Event()
        self._watch_errors: list[LostError] = []
        """The error that interrupted the watch, until the watch works again."""
        self._stream: Any = None
        self._killed = False
        """Whether the process that holds the stream was killed."""
        self._tasks = [asyncio.ensure_future(self._watch())]

    async def _watch(self) -> None:
        version = self.latest["metadata"]["resourceVersion"]
        while True:
            try:
                async for change in self._api.changes(self.name, version):
                    self._watch_errors, version = [], change["object"].get("metadata", {}).get("resourceVersion", "")
                    if change["type"] != "ERROR":
                        self.latest = change["object"]
                    if change["type"] == "DELETED":
                        self.latest["metadata"].setdefault("deletionTimestamp", "")
                    self._changed.set()
            except LostError as error:
                self._watch_errors = [error]
                self._changed.set()
            await asyncio.sleep(1)

    async def _next_change(self, deadline: float) -> bool:
        """Wait for the pod to change, and return whether it did before the deadline."""
        self._changed.clear()
        await first_of(self._changed.wait(), asyncio.sleep(deadline - asyncio.get_running_loop().time()))
        return self._changed.is_set()

    async def wait_until_running(self, scheduling_timeout_s: float) -> None:
        """Wait until the pod's container runs, and set `placement`.

        Raises:
            LostError: The pod ended, cannot get its image, or took too long.
        """
        began = asyncio.get_running_loop().time()
        image = self.latest["spec"]["containers"][0]["image"]
        while True:
            status, node = self.latest["status"], self.latest["spec"].get("nodeName")
            container = (status.get("containerStatuses") or [{}])[0]
            waiting = container.get("state", {}).get("waiting", {})
            lasting_errors = (error for error in self._watch_errors if not error.retry)
            if ended := _why_ended(self.latest) or next(lasting_errors, None):
                raise (
                    ended if isinstance(ended, LostError) else LostError("`limits.memory_mb` is too low.", retry=False)
                )
            if "running" in container.get("state", {}) and status.get("podIP"):
                self.placement = Placement(image=container["imageID"].rpartition("@")[2].split("//")[-1], node=node)
                return
            messages = [
                waiting.get("message", ""),
                *(condition.get("message", "") for condition in status.get("conditions", [])),
            ]
            reason = one_line(
                next(filter(None, [*map(str, self._watch_errors), *messages]), "no reason given")[:600]
            ).rstrip(".")
            if waiting.get("reason") in _IMAGE_ERRORS:
                remedy = "Push it to a registry that the cluster can read, or load it on every node."
                is_transient = waiting["reason"] == "ErrImagePull"
                raise LostError(f"the node {node} cannot get the image {image}: {reason}. {remedy}", retry=is_transient)
            if not await self._next_change(began + (START_TIMEOUT_S if node else scheduling_timeout_s)):
                problem = f"did not start on the node {node}" if node else "fits on no node"
                raise LostError(f"the pod {problem}: {reason}.", retry=False)

    async def run_python(self, *code: str) -> str:
        """Run Python source, with arguments, in the pod, and return what it prints."""
        async with self._api.execute(self.name, [*_PYTHON, *code], stdin=False) as stream, asyncio.timeout(60):
            output = [
                message.data[1:]
                async for message in stream
                if message.type == aiohttp.WSMsgType.BINARY and message.data[:1] == _STDOUT
            ]
        return b"".join(output).decode(errors="replace").strip()

    async def join(self) -> None:
        """Open the exec stream that is handed to the pod's first process."""

        async def hold() -> None:
            async with self._api.execute(self.name, JOIN, stdin=True) as self._stream:
                opened.set()
                await asyncio.Future()

        opened = asyncio.Event()
        self._tasks.append(holding := asyncio.ensure_future(hold()))
        await first_of(asyncio.shield(holding), opened.wait())

    async def read(self) -> bytes:
        while (message := await self._stream.receive()).type == aiohttp.WSMsgType.BINARY:
            if message.data[:1] == _STDOUT and (data := message.data[1:]):
                return bytes(data)
            self._killed |= message.data[:1] == _STATUS and b"NonZeroExitCode" in message.data
        return b""

    async def write(self, data: bytes) -> None:
        await self._stream.send_bytes(_STDIN + data)

    async def cause(self) -> LostError | LimitError:
        deadline = asyncio.get_running_loop().time() + CAUSE_TIMEOUT_S
        while not (ended := _why_ended(self.latest)) and await self._next_change(deadline):
            pass
        # If the first process lived to see the stream close, the signal came from inside the pod.
        if self._killed and _terminated(self.latest).get("exitCode") == 0 and not isinstance(ended, LimitError):
            return StreamKilledError("The command killed the process that links its pod to the engine.")
        unknown = LostError(f"the stream to the pod {self.name} on {self.placement.node} broke.", retry=True)
        return ended or next(iter(self._watch_errors), unknown)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()


class Kubernetes(Remote):
    """Runs each command in a new pod."""

    confinement = Confinement(backend="kubernetes", files=True, network=True, processes=True)
    counts_processes = False

    def __init__(self, host: SandboxHost) -> None:
        super().__init__(host)
        self._api = _Api()

    def _manifest(self, name: str, labels: Mapping[str, str], command: Sequence[str]) -> Json:
        # RLIMIT_NPROC counts all of one user's processes on the node, so each pod runs as a different user.
        user = 10_000 + secrets.randbelow(55_000)
        quota = self.host.quota
        memory_mb = quota.memory_mb if labels[ROLE_LABEL] == "sandbox" else 128
        container = {
            "name": "sandbox",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": list(command),
            "workingDir": "/",
            "resources": {
                "limits": {"cpu": str(quota.cpus), "memory": f"{memory_mb}Mi"},
                "requests": {"cpu": "100m", "memory": f"{memory_mb // 8}Mi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
            "volumeMounts": [{"name": f"folder-{n}", "mountPath": path} for n, path in enumerate(WRITABLE)],
        }
        empty = {"medium": "Memory", "sizeLimit": f"{quota.file_mb}Mi"}
        spec = {
            "containers": [container],
            "volumes": [{"name": f"folder-{n}", "emptyDir": empty} for n in range(len(WRITABLE))],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user,
                "runAsGroup": user,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # This makes a DNS look-up fail at once. A policy would drop the query and leave the command waiting.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "nodeSelector": {"kubernetes.io/os": "linux"},
        }
        metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "bernstein", **labels}}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    async def _create(self, name: str, labels: Mapping[str, str], command: Sequence[str], *, join: bool) -> _Pod:
        """Create a pod, refuse it if admission control weakened it, and wait until it runs."""
        created = await self._api.call("POST", "pods", requested := self._manifest(name, labels, command))
        if altered := _admission_changes(requested, created):
            remedy = f"It may be a way out or a secret. Turn that off for the namespace {self._api.namespace}."
            raise LostError(f"the cluster {one_line(altered[0])} the pod. {remedy}", retry=False)
        with contextlib.ExitStack() as cleanup:
            pod = cleanup.enter_context(contextlib.closing(_Pod(self._api, created)))
            await pod.wait_until_running(START_TIMEOUT_S if self.digest else SCHEDULING_TIMEOUT_S)
            if join:
                await pod.join()
            cleanup.pop_all()
        return pod

    async def start(self, name: str, labels: Mapping[str, str]) -> _Pod:
        return await self._create(name, {**labels, ROLE_LABEL: "sandbox"}, WAITING, join=True)

    async def remove(self, name: str) -> None:
        await self._api.call("DELETE", f"pods/{name}")

    async def listed(self) -> Mapping[str, str]:
        pods = (await self._api.call("GET", "pods", labelSelector=RUN_LABEL))["items"]
        return {pod["metadata"]["name"]: pod["metadata"]["labels"][RUN_LABEL] for pod in pods}

    async def isolated(self) -> bool:
        """Return whether the cluster blocks a sandbox's traffic. If not, `network_problem` says why.

        A sandbox must fail to reach a listener that a control pod reaches both before and after.
        """
        async with contextlib.AsyncExitStack() as stack:

            async def start_probe_pod(code: str) -> _Pod:
                stack.push_async_callback(self._discard, name := f"bernstein-{secrets.token_hex(8)}")
                pod = await self._create(
                    name, {RUN_LABEL: self.run_id, ROLE_LABEL: "probe"}, [*_PYTHON, code], join=False
                )
                return stack.enter_context(contextlib.closing(pod))

            listener, control = await start_probe_pod(_LISTEN), await start_probe_pod(_IDLE)
            address = listener.latest["status"]["podIP"]
            before = await control.run_python(_CONNECT, address, "10")
            from_sandbox = await self._run_python(_CONNECT, address, "2")
            outcome = before, from_sandbox, await control.run_python(_CONNECT, address, "2")
        policy_gap = egress_policy_gap((await self._api.call("GET", "networkpolicies"))["items"])
        if from_sandbox != "blocked":
            self.network_problem = (
                "a sandbox reached another pod, so the cluster does not enforce the deny-all NetworkPolicy"
            )
        elif outcome != ("reached", "blocked", "reached"):
            self.network_problem = "the probe shows nothing, since its control did not reach the listener either"
        elif policy_gap:
            self.network_problem = policy_gap
        else:
            return True
        return False
