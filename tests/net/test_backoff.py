"""The one schedule of delays, and the retry loop on it."""

import asyncio

import pytest

from bernstein.net.backoff import Backoff


def test_delays_double_up_to_the_longest_however_many_failures_there_are():
    assert [Backoff(5, 300).delay_s(step) for step in (0, 1, 5, 6, 7, 10**6)] == [5, 10, 160, 300, 300, 300]
    assert [Backoff(1).delay_s(step) for step in (0, 1, 10)] == [1, 2, 1024]


@pytest.mark.parametrize(
    ("errors", "delays", "raised"),
    [
        ([OSError(0), OSError(0)], [0.5, 1], None),
        ([OSError(7), OSError(0)], [7, 1], None),
        ([OSError(0)] * 4, [0.5, 1, 2], OSError),
        ([OSError(-1)], [], OSError),
        ([ValueError()], [], ValueError),
        ([asyncio.CancelledError()], [], asyncio.CancelledError),
    ],
)
def test_only_retryable_errors_are_tried_again_and_a_requested_delay_wins(monkeypatch, errors, delays, raised):
    slept, remaining = [], list(errors)

    async def sleep(seconds):
        slept.append(seconds)

    async def operation():
        if remaining:
            raise remaining.pop(0)
        return "done"

    monkeypatch.setattr(asyncio, "sleep", sleep)
    retried = Backoff(0.5).retry(
        operation,
        tries=4,
        on=OSError,
        when=lambda error: error.args[0] >= 0,
        requested_delay_s=lambda error: error.args[0],
    )
    if raised:
        with pytest.raises(raised):
            asyncio.run(retried)
    else:
        assert asyncio.run(retried) == "done"
    assert slept == delays
