"""A run's recorded environment: its sandbox, its model endpoints, and all else that only the operator decides."""

from typing import Literal

from bernstein.evidence.records.base import Digest, FrozenModel
from bernstein.evidence.records.manifest import Provider

Cloud = Literal["bedrock", "vertex", "azure"]
UNKNOWN_REGION = "unknown"
"""Stands in a policy's facts for a region that neither the address nor the operator gives."""
PERSONAL_INSTRUCTIONS = "personal instructions"
"""The private data of a run whose agents get the user's own instructions."""


class Confinement(FrozenModel):
    """What a sandbox back end declares that it confines."""

    backend: str
    files: bool
    network: bool
    processes: bool
    image: str | None = None
    """The digest of the image that its containers run."""
    image_name: str | None = None
    seccomp: bool = False
    """Bernstein's own filter of system calls is loaded. A container runtime's filter does not count."""
    as_root: bool | None = None
    """Whether bubblewrap's user is root on the host. Other back ends and earlier runs do not record that."""
    why_root: str = ""
    """What kept the host from running root's sandboxes as another user."""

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
    """The name of its credentials. It is empty for those that the provider's usual variables give."""
    cloud: Cloud | None = None
    region: str = ""
    """Where the server is, as the cloud names it or as the operator has declared it. It is empty if unknown."""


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
    main_endpoints: dict[str, int] = {}  # noqa: RUF012
    """For each agent, the position in `endpoints` of the one that it calls first. Earlier runs did not record that."""
    logins: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 - pydantic copies defaults
    """The agents that call their vendor themselves, past the gateway's meter, each with the hosts that it may reach."""
    keys_at_proxy: tuple[str, ...] = ()
    """Those of the agents in `logins` whose key stays outside the sandbox, and is added by the proxy."""
    mounts: tuple[str, ...] = ()
    budget: int | None = None
    token_budget: int | None = None
    """The most tokens, of input and output together, that the run's model calls may use."""
    trusted: Digest | None = None
    """The settings file's digest, if `bernstein trust` had pinned it."""
    trusted_agent_files: dict[str, Digest] = {}  # noqa: RUF012
    """The repository's files of hooks, plugins and MCP servers that agents get, as `bernstein trust` pinned them."""
    private: tuple[str, ...] = ("repository",)
    """The private data that every sandbox can read."""
    trifecta_exception: str = ""
    """The operator's reason for letting an attempt have private data, untrusted input and an outbound channel at once.
    """
    attended: bool = False
    """A person is at the terminal, so the run waits for an approval instead of pausing."""
    accepted_fields: tuple[str, ...] = ()
    """The fields and blocks of model requests that the operator vouches for, beyond those that the gateway knows."""

    def has_credential_inside(self, agent: str) -> bool:
        """Return whether the agent's sandbox holds a login or a key of the user's."""
        return agent in self.logins and agent not in self.keys_at_proxy
