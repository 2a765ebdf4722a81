"""Follows one pod from its creation to its end, and carries the stream to its first process."""

import asyncio
from typing import Any

import aiohttp

from bernstein.evidence.records.environment import Placement
from bernstein.sandbox.kubernetes.api import ClusterApi, Json
from bernstein.sandbox.protocol import LimitError, LostError, StreamKilledError
from bernstein.sandbox.remote.base import JOIN, PYTHON
from bernstein.sandbox.remote.link import first_of
from bernstein.text.display import one_line

START_TIMEOUT_S = 600
CAUSE_TIMEOUT_S = 15
"""How long to wait for the cluster to say why a pod's stream broke."""

_IMAGE_ERRORS = ("ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ImageInspectError")
_STDIN, _STDOUT, _STATUS = b"\0", b"\1", b"\3"
"""The first byte of a message in an exec stream, which names its channel."""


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


class Pod:
    """One pod, which implements `remote.base.Container`.

    The pod is watched for its whole life, because an evicted pod soon disappears, and the reason with it.
    """

    placement: Placement

    def __init__(self, api: ClusterApi, pod: Json) -> None:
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
        async with self._api.execute(self.name, [*PYTHON, *code], stdin=False) as stream, asyncio.timeout(60):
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
