"""Lists the signals that ask Bernstein to stop."""

import signal


def stop_signals() -> list[signal.Signals]:
    """Return the signals that stop a run. SIGHUP is left out if it is being ignored, as it is under nohup."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals
