"""The server's end of TLS on a connection from a sandbox.

It works in memory, because a container back end's streams cannot be upgraded to a TLS server in place.
"""

import asyncio
import contextlib
import ssl

HANDSHAKE_RECORD = b"\x16"
"""The first byte that a TLS client sends."""


class ServerTls:
    """Decrypts what a sandbox sends on one connection, and encrypts the responses."""

    def __init__(self, context: ssl.SSLContext, received: bytes) -> None:
        """`received` is what has already been read from the connection."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._incoming.write(received)

    async def read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        """Return the next plain text, completing the handshake first. It is empty once the client has gone."""
        with contextlib.suppress(ssl.SSLError):
            while True:
                with contextlib.suppress(ssl.SSLWantReadError):
                    return self._session.read(2**16)
                writer.write(self._outgoing.read())
                if not (received := await reader.read(2**16)):
                    break
                self._incoming.write(received)
        return b""

    def encrypt(self, data: bytes) -> bytes:
        """Return the records that carry this data."""
        if data:
            self._session.write(data)
        return self._outgoing.read()
