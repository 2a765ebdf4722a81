"""A small client for one namespace of a Kubernetes cluster: logging in, requests, watches and exec streams."""

import asyncio
import contextlib
import json
import logging
import os
import re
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

from bernstein.sandbox.protocol import LostError
from bernstein.text.display import one_line

MANIFESTS = Path(__file__).parent.with_suffix(".yaml")
REQUEST_TIMEOUT_S = 30
WATCH_S = 120
"""A watch is restarted this often, because a load balancer may silently drop an idle one."""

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


class ClusterApi:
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
