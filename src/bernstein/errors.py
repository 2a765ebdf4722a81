"""The errors that Bernstein shows to users. Each message says what is wrong, where, and what to do next."""


class BernsteinError(Exception):
    """The base of all user-facing errors. Raised directly, it means that work had started and then failed."""

    exit_code = 1


class EvidenceError(BernsteinError):
    """Evidence is missing, was altered, or does not verify."""


class SigningError(BernsteinError):
    """The user's git could not sign a commit. Agents can go on working, but nothing can land."""


class UsageError(BernsteinError):
    """The command, its input or the set-up is wrong, and nothing was started."""

    exit_code = 2


class UndecidedError(BernsteinError):
    """Bernstein can give no answer until a person acts, for example by upgrading or installing a program."""

    exit_code = 3


class NewerEvidenceError(UndecidedError):
    """Evidence holds something that this release does not know, so this release can neither pass nor fail it."""

    def __init__(self, where: str, unknown: str) -> None:
        super().__init__(
            f"{where}: {unknown}, so a newer Bernstein wrote it. Upgrade Bernstein to verify or use this evidence."
        )


class RequestError(UsageError):
    """A request to a run or a server was not accepted. `status` is the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
