"""Network destinations, the `--allow-network` rules that name them, and what those rules let a sandbox reach."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple, Self
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

_HOST_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?")
# IPv4-mapped and NAT64 addresses. Their last four bytes are the IPv4 address that is really reached.
_EMBEDDED_IPV4_BLOCKS = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))


def authority(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_ip_literal(host: str) -> Address | None:
    """Return the IP address that `host` spells, or None if it is not one. An embedded IPv4 address is unwrapped."""
    try:
        # A scope, as in `fd00::5%1`, is refused, because it would give one address several spellings.
        address = ip_address("" if "%" in host else host)
    except ValueError:
        return None
    embeds_ipv4 = any(address in block for block in _EMBEDDED_IPV4_BLOCKS)
    return IPv4Address(address.packed[-4:]) if embeds_ipv4 else address


def is_host_name(host: str) -> bool:
    """Return whether `host` is a valid host name.

    A name cannot end in a number, because resolvers read `2130706433` and `0x7f.1` as addresses.
    """
    return bool(_HOST_NAME.fullmatch(host)) and not re.fullmatch(r"[0-9]+|0x[0-9a-f]*", host.rpartition(".")[2])


def is_public(address: Address) -> bool:
    """Return whether an address is on the public internet. For 6to4, the embedded address must be public too."""
    inner = address.sixtofour if isinstance(address, IPv6Address) else None
    return address.is_global and not (address.is_multicast or address.is_reserved) and (not inner or inner.is_global)


def is_this_machine(host: str) -> bool:
    """Return whether `host` is `localhost`, a loopback address or the unspecified address."""
    address = parse_ip_literal(host)
    return host == "localhost" if address is None else address.is_loopback or address.is_unspecified


class NetworkRule(NamedTuple):
    """One allowlist entry: a host name, `*.domain` or a CIDR block, on one port or all, or the word `any` or `none`."""

    hosts: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse one rule.

        Raises:
            ValueError: The text is not a rule.
        """
        host = text.strip().lower()
        port = None
        if match := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", host):
            host, port = match[1] or match[2], int(match[3])
        if port is None or (0 < port < 65536 and host not in ("any", "none")):
            try:
                return cls(ip_network(host.strip("[]"), strict=False), port)
            except ValueError:
                if is_host_name(host.removeprefix("*.").removesuffix(".")):
                    return cls(host.removesuffix("."), port)
        raise ValueError(f'"{text}" is not a host, host:port, CIDR block, *.domain, "none" or "any".')

    @property
    def is_everything(self) -> bool:
        """Whether the rule is `any`, or a block so large that it counts as the whole network."""
        return self.hosts == "any" if isinstance(self.hosts, str) else self.hosts.prefixlen < 7

    def names(self, host: str, port: int) -> bool:
        """Return whether this rule explicitly names the destination. No name is resolved, and `any` names nothing."""
        if self.port not in (None, port) or self.hosts in ("any", "none"):
            return False
        if isinstance(self.hosts, str):
            return is_host_name(host) and (
                host.endswith(self.hosts[1:]) if self.hosts[0] == "*" else host == self.hosts
            )
        address = parse_ip_literal(host)
        return address is not None and address in self.hosts


class Allowlist(NamedTuple):
    """The destinations that one sandbox may connect to."""

    rules: tuple[NetworkRule, ...]
    indexes: tuple[NetworkRule, ...] = ()
    """The package indexes. An index that is named exactly may have a private address, as a company's mirror does."""

    def allows_host(self, host: str, port: int) -> bool:
        """Return whether the rules allow this host and port, before any lookup.

        Only a name that passes this test is ever looked up, because a lookup carries the name out of the machine.
        """
        if any(rule.names(host, port) for rule in self.rules + self.indexes):
            return True
        if not (0 < port < 65536 and any(rule.hosts == "any" for rule in self.rules)):
            return False
        address = parse_ip_literal(host)
        # Even `any` excludes link-local addresses, where a cloud's metadata service hands out credentials.
        return is_host_name(host) if address is None else not address.is_link_local

    def allows_address(self, host: str, port: int, resolved: str) -> bool:
        """Return whether the address that the host resolved to may be used.

        A name that resolves to a private address also needs a rule for that address, unless it is a named index.
        """
        address = parse_ip_literal(resolved)
        if address is None or not self.allows_host(host, port):
            return False
        if address == parse_ip_literal(host) or is_public(address):
            return True
        is_named_index = any(rule.hosts == host and rule.names(host, port) for rule in self.indexes)
        address_is_listed = any(rule.names(resolved, port) for rule in self.rules + self.indexes)
        return address_is_listed or (is_named_index and not address.is_link_local)


@lru_cache
def parse_allowlist(rules: tuple[str, ...], indexes: tuple[str, ...] = ()) -> Allowlist:
    """Parse network rules and index rules into an allowlist. The result is cached."""
    return Allowlist(tuple(map(NetworkRule.parse, rules)), tuple(map(NetworkRule.parse, indexes)))


def normalise_rules(entries: Iterable[str]) -> tuple[str, ...]:
    """Normalise network rules as people write them: in any case, in comma-separated lists, or as URLs.

    Raises:
        ValueError: A rule is wrong. The message says what to write instead.
    """
    rules = []
    for text in (part.strip().lower() for entry in entries for part in entry.split(",")):
        try:
            rules.append(authority(*host_and_port(text)) if "://" in text else text)
        except ValueError:
            raise ValueError("this URL names no host. Write the host alone, or host:port.") from None
        NetworkRule.parse(rules[-1])
    if "none" in rules and len(set(rules)) > 1:
        raise ValueError("`none` contradicts the other values. Keep one or the other.")
    return tuple(dict.fromkeys(rules))


def host_and_port(url: str) -> tuple[str, int]:
    """Return the host and the port of a URL.

    Raises:
        ValueError: The URL is not http or https, is not printable ASCII, or has a backslash.
    """
    parts = urlsplit(url)
    plain = url.isascii() and url.isprintable() and "\\" not in url
    if not (plain and parts.hostname and parts.scheme in ("http", "https")):
        raise ValueError("not a plain URL")
    return parts.hostname.removesuffix("."), parts.port or (443 if parts.scheme == "https" else 80)


def allows_every_host(rules: tuple[str, ...]) -> bool:
    """Return whether these network rules include one that opens the whole network."""
    return any(rule.is_everything for rule in parse_allowlist(rules).rules)
