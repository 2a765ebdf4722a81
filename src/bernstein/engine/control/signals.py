"""Which signals ask Bernstein to stop."""

import signal


def stop_signals() -> list[signal.Signals]:
    """Under nohup, not the hang-up."""
    ignored = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if ignored else [signal.SIGHUP])]
