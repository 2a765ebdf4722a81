"""An aiohttp connector that gets a permit for every host that an SDK reaches, also by WebSocket or redirect."""

from aiohttp import ClientRequest, ClientTimeout, TCPConnector
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from bernstein.features.chat.platform import PlatformAccess


class GatedConnector(TCPConnector):
    """Asks the policy gate before each connection, and uses the proxy that the permit names."""

    def __init__(self, network: PlatformAccess) -> None:
        super().__init__(ssl=network.tls)
        self._network = network

    async def connect(self, req: ClientRequest, traces: list[Trace], timeout: ClientTimeout) -> Connection:  # noqa: ASYNC109
        proxy = await self._network.permit_connection(str(req.url.origin()))
        req.update_proxy(URL(proxy.url) if proxy else None, None, proxy.headers if proxy else None)
        return await super().connect(req, traces, timeout)
