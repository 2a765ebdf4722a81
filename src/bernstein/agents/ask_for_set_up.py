"""The script with which an agent asks for the set-up step after it has changed the project's dependencies.

It sends the work tree's manifests to the gateway, and unpacks what the set-up step installed for them. It runs inside
the agent's sandbox, with only the standard library.
"""

import contextlib
import http.client
import io
import json
import os
import re
import sys
import tarfile


def _pack_manifests(pattern: str) -> bytes:
    """Return a tar archive of the work tree's files whose paths match the pattern."""
    packed = io.BytesIO()
    with os.popen("git ls-files -z --cached --others --exclude-standard") as listing:  # noqa: S605
        names = set(listing.read().split("\0"))
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in sorted(names):
            if re.search(pattern, name) and "node_modules/" not in name and os.path.isfile(name):
                archive.add(name)
    return packed.getvalue()


def _unpack(archive: tarfile.TarFile, fallback_folder: str) -> None:
    """Unpack the installed files into the project's dependency folders.

    Without overlays those folders are read-only. The files then go to `fallback_folder`, and the agent is told how to
    use them.
    """
    used_fallback = False
    for member in archive:
        is_removal = "bernstein.gone" in member.pax_headers
        try:
            if not member.isdir() and os.path.lexists(member.name):
                os.unlink(member.name)
            if not is_removal:
                archive.extract(member)
        except OSError:
            if not is_removal:
                archive.extract(member, fallback_folder)
                used_fallback = True
    for folder, subfolders, _ in os.walk(fallback_folder) if used_fallback else ():
        if variable := {"site-packages": "PYTHONPATH", "node_modules": "NODE_PATH"}.get(os.path.basename(folder)):
            print(f"This sandbox cannot add to the project's own folder. Run your commands with {variable}={folder}")
            subfolders.clear()


def main(port: str, root: str, pattern: str) -> int:
    """Request the set-up step from the gateway at this port, and return the script's exit code."""
    os.chdir(root)
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    with contextlib.suppress(ConnectionError):
        connection.request("POST", "/bernstein/set-up", _pack_manifests(pattern))
    reply = connection.getresponse()
    if reply.status != 200:
        print(json.load(reply)["error"]["message"], file=sys.stderr)
        return 1
    with tarfile.open(fileobj=reply, mode="r|") as archive:
        # No filter is applied, because a virtual environment links to its interpreter. The sandbox confines links.
        archive.extraction_filter = lambda member, _: member
        _unpack(archive, os.path.expanduser("~/.bernstein/installed"))
    print(f"Installed into: {reply.headers['x-folders']}")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
