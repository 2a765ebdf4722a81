"""Network destinations, and the `--allow-network` rules that name them."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Self
from urllib.parse import urlsplit

_NAME = re.compile(r"(\*\.)?[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?")


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class NetworkRule:
    """A host name, `*.domain` or a block of addresses, on one port or all. Or the word `any` or `none`."""

    hosts: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        host, port = text.strip().lower(), None
        if match := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", host):
            host, port = match[1] or match[2], int(match[3])
        if port is None or 0 < port < 65536:
            try:
                return cls(ip_network(host.strip("[]"), strict=False), port)
            except ValueError:
                if _NAME.fullmatch(host) and not host.replace(".", "").isdigit():
                    return cls(host, port)
        raise ValueError(f'"{text}" is not a host, host:port, CIDR block, *.domain, "none" or "any".')

    def names(self, host: str, port: int) -> bool:
        """Whether this rule names the destination. No name is resolved, and `any` names nothing."""
        if self.port not in (None, port) or self.hosts in ("any", "none"):
            return False
        if isinstance(self.hosts, str):
            return host.endswith(self.hosts[1:]) if self.hosts.startswith("*.") else host == self.hosts
        try:
            return ip_address(host) in self.hosts
        except ValueError:
            return False


def host_and_port(url: str) -> tuple[str, int]:
    """Raises ValueError unless it is an http or https URL in printable ASCII, with no backslash."""
    parts = urlsplit(url)
    plain = url.isascii() and url.isprintable() and "\\" not in url
    if not (plain and parts.hostname and parts.scheme in ("http", "https")):
        raise ValueError("not a plain URL")
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
