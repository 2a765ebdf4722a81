"""What an image has installed. The engine looks here wherever it would look at its own machine."""

from bernstein.evidence.records.base import Frozen

LISTING = """
import glob, json, os, sys
programs, openings, libraries = {}, {}, {}
for folder in reversed(os.environ["PATH"].split(":")):
    programs.update((os.path.basename(path), path) for path in glob.glob(folder + "/*"))
    if os.path.isfile(folder + "/python3"):
        programs[folder + "/python3"] = folder + "/python3"
        for path in glob.glob(os.path.dirname(folder) + "/lib/python3*/*-packages/*.dist-info"):
            libraries[os.path.basename(path).partition("-")[0].lower()] = folder + "/python3"
programs.update((path, path) for path in sys.argv[1:])
programs = {name: path for name, path in programs.items() if os.path.isfile(path) and os.access(path, 5)}
for path in programs.values():
    with open(path, "rb") as file:
        if (line := file.readline(256)).startswith(b"#!"):
            openings[path] = line.decode("latin-1")
print(json.dumps({"programs": programs, "openings": openings, "libraries": libraries}))
"""
"""Python that prints the contents. Its arguments are further programs to look for, by their whole paths."""


class Contents(Frozen):
    programs: dict[str, str]
    """The path of each, by the word that starts it."""
    openings: dict[str, str]
    """The first line of each script, by its path."""
    libraries: dict[str, str]
    """The interpreter that has each Python distribution."""
