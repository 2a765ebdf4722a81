"""A run's recorded environment: its sandbox, its model endpoints, and all else that only the operator decides."""

from typing import Literal

from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.manifest import Provider


class Confinement(FrozenModel):
    """What a sandbox back end declares that it confines."""

    backend: str
    files: bool
    network: bool
    processes: bool
    image: str | None = None
    """The digest of the image that its containers run."""
    image_name: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether files, the network and processes are all confined."""
        return self.files and self.network and self.processes


class Placement(FrozenModel):
    """Where one container ran, as its runtime reports it."""

    image: str
    """The image's digest."""
    node: str


class Limits(FrozenModel):
    """The resource limits that each sandbox actually has. None means that the host could not enforce that limit."""

    cpus: int | None = None
    processes: int | None = None
    """Threads count as processes."""
    memory_bytes: int | None = None
    """The limit for all of the sandbox's processes together."""
    process_memory_bytes: int | None = None
    file_bytes: int | None = None
    temporary_bytes: int | None = None
    """The limit for each folder that is kept in memory."""
    output_bytes: int | None = None


class HostPort(FrozenModel):
    """A host and a port."""

    host: str
    port: int


class Endpoint(FrozenModel):
    """A model server that the gateway may call, and how the calls are paid for."""

    provider: Provider
    host: str
    port: int
    proxy: HostPort | None = None
    pays: Literal["api_key", "subscription", "nothing"] = "api_key"
    account: str = ""
    """For a server that a manifest configures, the name of its credentials.

    It is empty for the provider's usual one.
    """


class RecordedEnvironment(FrozenModel):
    """The part of a run that the operator controls.

    No file in the repository can widen it until that file is trusted.
    """

    profiles: tuple[str, ...]
    sandbox: Confinement
    limits: Limits = Limits.model_construct()
    allow_network: tuple[str, ...] = ()
    allow_index: tuple[str, ...] = ()
    """The package indexes, which the set-up step may reach in addition to `allow_network`."""
    agents_read_indexes: bool = False
    """Agents may read from those indexes too. In earlier runs, only the set-up step reached them."""
    endpoints: tuple[Endpoint, ...] = ()
    logins: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 - pydantic copies defaults
    """The agents that get their own key or a copy of their login, each with the hosts that it may reach."""
    mounts: tuple[str, ...] = ()
    budget: int | None = None
    trusted: Digest | None = None
    """The settings file's digest, if `bernstein trust` had pinned it."""
    private: tuple[str, ...] = ("repository",)
    """The private data that every sandbox can read."""
    trifecta_exception: str = ""
    """The operator's reason for letting an attempt have private data, untrusted input and an outbound channel at once.
    """
    attended: bool = False
    """A person is at the terminal, so the run waits for an approval instead of pausing."""
