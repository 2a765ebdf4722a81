"""The seam between the gateway and each provider's protocol."""

from typing import get_args

import pytest

from bernstein.evidence.records.manifest import Provider
from bernstein.gateway.providers.registry import PROVIDERS
from bernstein.gateway.providers.sse import ServerSentEvents


def test_every_provider_that_a_manifest_can_name_has_a_protocol():
    assert tuple(PROVIDERS) == get_args(Provider)


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 5, 100])
def test_server_sent_events_are_framed_alike_however_the_stream_is_cut(chunk_size):
    events = [b"event: a\r\ndata: 1\r\n\r\n", b"data: 2\ndata: 3\n\n", b'{"error": 4}\r\r']
    stream = b"".join(events) + b"data: unfinished"
    framing, pending, frames = ServerSentEvents(), bytearray(), []
    for start in range(0, len(stream), chunk_size):
        chunk = stream[start : start + chunk_size]
        pending += chunk
        frames += framing.take_frames(pending, len(chunk))
    assert (frames, pending) == (events, b"data: unfinished")
    assert [framing.payload(frame) for frame in frames] == [b" 1", b" 2\n 3", events[2]]
