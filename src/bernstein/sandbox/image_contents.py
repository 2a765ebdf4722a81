"""Lists what an image has installed. For containers, the engine looks here in place of its own machine."""

from bernstein.evidence.records.base import FrozenModel

LISTING_SCRIPT = """
import glob, json, os, sys
programs, shebangs, libraries = {}, {}, {}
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
            shebangs[path] = line.decode("latin-1")
print(json.dumps({"programs": programs, "shebangs": shebangs, "libraries": libraries}))
"""
"""A Python script that prints an `ImageContents`. Its arguments are the absolute paths of more programs to look for."""


class ImageContents(FrozenModel):
    """The programs and Python distributions in an image."""

    programs: dict[str, str]
    """Each program's path, by the name or path with which a command starts it."""
    shebangs: dict[str, str]
    """The `#!` line of each script, by its path."""
    libraries: dict[str, str]
    """The path of the interpreter that has each Python distribution, by the distribution's name."""
