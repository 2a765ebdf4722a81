"""What a run stands on: its sandbox, its endpoints, and all else that only the operator decides."""

from typing import Literal

from bernstein.evidence.records.base import Digest, Frozen
from bernstein.evidence.records.manifest import Provider


class Confinement(Frozen):
    """What a sandbox back end declares about itself."""

    backend: str
    files: bool
    network: bool
    processes: bool
    image: str | None = None
    """The digest of the image that its containers run."""
    image_name: str | None = None

    @property
    def complete(self) -> bool:
        return self.files and self.network and self.processes


class Placement(Frozen):
    """Where one container ran, by the word of its runtime."""

    image: str
    """The digest."""
    node: str


class Limits(Frozen):
    """What bounds each sandbox. None means that the host offered no way to enforce it."""

    cpus: int | None = None
    processes: int | None = None
    """Threads count too."""
    memory_bytes: int | None = None
    """Of all its processes together."""
    process_memory_bytes: int | None = None
    file_bytes: int | None = None
    temporary_bytes: int | None = None
    """Of each folder that is kept in memory."""
    output_bytes: int | None = None


class Hop(Frozen):
    host: str
    port: int


class Endpoint(Frozen):
    provider: Provider
    host: str
    port: int
    proxy: Hop | None = None
    pays: Literal["api_key", "subscription", "nothing"] = "api_key"
    account: str = ""
    """Which agents' own server it is. Empty for the provider's usual one."""


class Conditions(Frozen):
    """The operator's side of a run. Until it is trusted, no file in the repository can widen any of it."""

    profiles: tuple[str, ...]
    sandbox: Confinement
    limits: Limits = Limits.model_construct()
    allow_network: tuple[str, ...] = ()
    allow_index: tuple[str, ...] = ()
    """What the set-up step may reach besides."""
    endpoints: tuple[Endpoint, ...] = ()
    logins: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 - pydantic copies defaults
    """The agents that get their own key or a copy of their login, and the hosts that each may reach with it."""
    mounts: tuple[str, ...] = ()
    budget: int | None = None
    trusted: Digest | None = None
    """The settings file's digest, if `bernstein trust` had pinned it."""
    private: tuple[str, ...] = ("repository",)
    """The private data that every sandbox can read."""
    trifecta_exception: str = ""
    """Why the operator lets an attempt hold private data, untrusted input and a way out all at once."""
    attended: bool = False
    """A person is at the terminal, so the run waits for an approval and does not pause."""
