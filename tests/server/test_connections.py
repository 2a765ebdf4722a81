import asyncio
import socket

import pytest
import uvicorn

from bernstein.server import hosting

REQUEST = b"GET / HTTP/1.1\r\nhost: here\r\n\r\n"


async def slow_answer(scope, receive, send):
    await asyncio.sleep(2 * hosting.MAX_IDLE_S)
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


@pytest.mark.parametrize(("sent", "answers"), [(b"", 0), (REQUEST[:9], 0), (REQUEST + REQUEST[:9], 1)])
def test_a_connection_is_closed_when_no_whole_request_comes_and_never_during_an_answer(monkeypatch, sent, answers):
    monkeypatch.setattr(hosting, "MAX_IDLE_S", 0.2)
    options = {"ws": "none", "lifespan": "off", "log_config": None, "timeout_keep_alive": 600}
    server = uvicorn.Server(uvicorn.Config(slow_answer, http=hosting.IdleClosingConnection, **options))

    async def until_closed(listener, client):
        serving = asyncio.ensure_future(server.serve([listener]))
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            return await asyncio.wait_for(reader.read(), 30)
        finally:
            writer.close()
            server.should_exit = True
            await serving

    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname())
        client.sendall(sent)
        assert asyncio.run(until_closed(listener, client)).count(b"HTTP/1.1 204") == answers
