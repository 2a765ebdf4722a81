"""The errors that a user can meet. Each message says what is wrong, where, and what to do next."""


class BernsteinError(Exception):
    """Something failed after work had started."""

    exit_code = 1


class EvidenceError(BernsteinError):
    """Evidence is bad or missing."""


class UsageError(BernsteinError):
    """Wrong usage, input or set-up. Nothing was started."""

    exit_code = 2


class UndecidedError(BernsteinError):
    """No answer is possible until a person acts."""

    exit_code = 3


class NewerEvidenceError(UndecidedError):
    """Evidence holds something that this release does not know, so this release can neither pass nor fail it."""

    def __init__(self, where: str, unknown: str) -> None:
        super().__init__(
            f"{where}: {unknown}, so a newer Bernstein wrote it. Upgrade Bernstein to verify or use this evidence."
        )


class RequestError(UsageError):
    """A command that was not taken. `status` says why, as HTTP would."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
