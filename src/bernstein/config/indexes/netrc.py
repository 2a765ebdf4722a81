"""Reads the passwords in the user's `.netrc`, which pip, uv, Poetry and Go all use."""

import netrc
from pathlib import Path

from bernstein.config.indexes.configuration import IndexConfiguration, folder_in
from bernstein.config.indexes.credentials import AuthHeader, IndexCredential
from bernstein.evidence.records.network import is_this_machine


def read(configuration: IndexConfiguration) -> None:
    """Add each machine's password for the user's indexes on that machine.

    Where the user's configuration has no index on a machine, a project's may. The password then serves the whole host,
    over https, once the operator allows that host as an index. The `default` entry names no host, and is never used.
    """
    path = folder_in("NETRC", Path.home() / ".netrc")
    try:
        machines = netrc.netrc(path).hosts
    except OSError:
        return
    except (netrc.NetrcParseError, UnicodeError):
        configuration.note_malformed(path, "netrc syntax")
        return
    for machine, (user, _, password) in machines.items():
        if machine == "default" or not (user or password):
            continue
        name, header = machine.lower(), AuthHeader.basic(user, password or "")
        # Go accepts a port after the machine's name.
        urls = [
            index.url for index in configuration.indexes if name in (index.address[0], "{}:{}".format(*index.address))
        ]
        for url in dict.fromkeys(urls):
            configuration.add_credential(url, header)
        if not urls:
            configuration.credentials.append(IndexCredential(header, name, None, "/", is_this_machine(name)))
