"""The error of a service that cannot be used."""

from bernstein.errors import BernsteinError


class ServiceError(BernsteinError):
    """A service did not become ready, so the command was never started. The message is not yet redacted."""
