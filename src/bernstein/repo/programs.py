"""Finds the programs that Bernstein itself runs on the host."""

import os
import shutil
from functools import cache


def host_path() -> str:
    """PATH without its relative entries, which would be looked up in an agent's work tree."""
    return os.pathsep.join(filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(os.pathsep)))


@cache
def find_program(name: str) -> str | None:
    """Once, so that nothing that lands on PATH during a run is picked up."""
    return shutil.which(name, path=host_path())
