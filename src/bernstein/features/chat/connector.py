"""The connections of the SDKs that are built on aiohttp: their API, their WebSocket, and wherever those lead."""

from aiohttp import ClientRequest, ClientTimeout, TCPConnector
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from bernstein.features.chat.platform import Links


class GatedConnector(TCPConnector):
    def __init__(self, links: Links) -> None:
        super().__init__(ssl=links.tls)
        self._links = links

    async def connect(self, req: ClientRequest, traces: list[Trace], timeout: ClientTimeout) -> Connection:  # noqa: ASYNC109
        proxy = await self._links.admit(str(req.url.origin()))
        req.update_proxy(URL(proxy.url) if proxy else None, None, proxy.headers if proxy else None)
        return await super().connect(req, traces, timeout)
