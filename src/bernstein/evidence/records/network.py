"""Network destinations, the `--allow-network` rules that name them, and what those rules let a sandbox reach."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?")
# IPv6 addresses whose last four bytes are the IPv4 address that is really reached: mapped, and NAT64.
_CARRYING_IPV4 = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def literal(host: str) -> Address | None:
    """The address that `host` spells, or None if it is a name."""
    try:
        # With a scope, as in `fd00::5%1`, one address would have spellings that differ.
        address = ip_address("" if "%" in host else host)
    except ValueError:
        return None
    carried = any(address in block for block in _CARRYING_IPV4)
    return IPv4Address(address.packed[-4:]) if carried else address


def is_name(host: str) -> bool:
    """Resolvers read `2130706433` and `0x7f.1` as addresses, so no name ends in a number."""
    return bool(_NAME.fullmatch(host)) and not re.fullmatch(r"[0-9]+|0x[0-9a-f]*", host.rpartition(".")[2])


def is_public(address: Address) -> bool:
    inner = address.sixtofour if isinstance(address, IPv6Address) else None
    return address.is_global and not (address.is_multicast or address.is_reserved) and (not inner or inner.is_global)


def is_this_machine(host: str) -> bool:
    address = literal(host)
    return host == "localhost" if address is None else address.is_loopback or address.is_unspecified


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
        if port is None or (0 < port < 65536 and host not in ("any", "none")):
            try:
                return cls(ip_network(host.strip("[]"), strict=False), port)
            except ValueError:
                if is_name(host.removeprefix("*.").removesuffix(".")):
                    return cls(host.removesuffix("."), port)
        raise ValueError(f'"{text}" is not a host, host:port, CIDR block, *.domain, "none" or "any".')

    @property
    def is_everything(self) -> bool:
        return self.hosts == "any" if isinstance(self.hosts, str) else self.hosts.prefixlen < 7

    def names(self, host: str, port: int) -> bool:
        """Whether this rule names the destination. No name is resolved, and `any` names nothing."""
        if self.port not in (None, port) or self.hosts in ("any", "none"):
            return False
        if isinstance(self.hosts, str):
            return is_name(host) and (host.endswith(self.hosts[1:]) if self.hosts[0] == "*" else host == self.hosts)
        address = literal(host)
        return address is not None and address in self.hosts


@dataclass(frozen=True)
class Reach:
    """Where one sandbox may connect."""

    rules: tuple[NetworkRule, ...]
    indexes: tuple[NetworkRule, ...] = ()
    """An index that is named exactly may have a private address, as a company's mirror does."""

    def names(self, host: str, port: int) -> bool:
        """Only a name that passes this is ever looked up, since a lookup carries the name out of the machine."""
        if any(rule.names(host, port) for rule in self.rules + self.indexes):
            return True
        if not (0 < port < 65536 and any(rule.hosts == "any" for rule in self.rules)):
            return False
        address = literal(host)
        # A cloud's metadata service hands out credentials on a link-local address.
        return is_name(host) if address is None else not address.is_link_local

    def admits(self, host: str, port: int, resolved: str) -> bool:
        """Whether the address that the host leads to may be used."""
        address = literal(resolved)
        if address is None or not self.names(host, port):
            return False
        if address == literal(host) or is_public(address):
            return True
        own_index = any(rule.hosts == host and rule.names(host, port) for rule in self.indexes)
        listed = any(rule.names(resolved, port) for rule in self.rules + self.indexes)
        return listed or (own_index and not address.is_link_local)


@lru_cache
def reach(rules: tuple[str, ...], indexes: tuple[str, ...] = ()) -> Reach:
    return Reach(tuple(map(NetworkRule.parse, rules)), tuple(map(NetworkRule.parse, indexes)))


def rules_from(written: Iterable[str]) -> tuple[str, ...]:
    """As people give them: in any case, in comma lists, or as a URL. Raises ValueError with the remedy."""
    rules = []
    for text in (part.strip().lower() for entry in written for part in entry.split(",")):
        try:
            rules.append(authority(*host_and_port(text)) if "://" in text else text)
        except ValueError:
            raise ValueError("this URL names no host. Write the host alone, or host:port.") from None
        NetworkRule.parse(rules[-1])
    if "none" in rules and len(set(rules)) > 1:
        raise ValueError("`none` contradicts the other values. Keep one or the other.")
    return tuple(dict.fromkeys(rules))


def host_and_port(url: str) -> tuple[str, int]:
    """Raises ValueError unless it is an http or https URL in printable ASCII, with no backslash."""
    parts = urlsplit(url)
    plain = url.isascii() and url.isprintable() and "\\" not in url
    if not (plain and parts.hostname and parts.scheme in ("http", "https")):
        raise ValueError("not a plain URL")
    return parts.hostname.removesuffix("."), parts.port or (443 if parts.scheme == "https" else 80)
