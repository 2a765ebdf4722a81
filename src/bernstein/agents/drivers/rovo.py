"""Logs in to Rovo Dev, which reads no key from its environment, and then runs it on the task."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def main() -> int | str:
    """Return Rovo Dev's exit code, or a message that says why it could not start."""
    email, site = os.environ.get("ROVODEV_EMAIL"), os.environ.get("ROVODEV_SITE")
    # The project's own folders come first on PATH, and none of their programs may be given the token.
    folders_outside = [folder for folder in os.get_exec_path() if not Path(folder).is_relative_to(Path.cwd())]
    if not (program := shutil.which("acli", path=os.pathsep.join(folders_outside))):
        return "acli was not found outside the repository. Install it elsewhere."
    if not email:
        return "Set ROVODEV_EMAIL to the address of your Atlassian account."
    if site:
        (Path.home() / ".rovodev").mkdir(exist_ok=True)
        (Path.home() / ".rovodev/config.yml").write_text(json.dumps({"atlassianBillingSite": {"siteUrl": site}}))
    login = [program, "rovodev", "auth", "login", "--email", email, "--token"]
    if subprocess.run(login, input=os.environ.pop("ROVODEV_API_TOKEN").encode()).returncode:
        return "Atlassian refused ROVODEV_API_TOKEN. It must be a token that is scoped to Rovo Dev."
    return subprocess.run(
        [program, "rovodev", "run", "--yolo", f"Read {sys.argv[1]} and do all that it asks."]
    ).returncode


if __name__ == "__main__":
    sys.exit(main())
