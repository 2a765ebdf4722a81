"""Projects whose sandboxes are containers."""

import json
import os
import signal

from tests.support.cluster import until
from tests.support.forks import BOXES


class Boxes:
    """The back end in `boxes/`, as a test sees it."""

    flags = ("--sandbox", "boxes", "--image", "plain")

    def __init__(self, project):
        self.project, self.folder = project, project.base / "boxes"
        self.image = self.folder / "plain.image"
        self.image.mkdir(parents=True)
        self.digest = f"sha256:{self.image.stat().st_ino:064x}"
        project.env |= {"PYTHONPATH": BOXES, "BOXES": str(self.folder)}

    def install(self, name, text):
        (self.image / name).write_text(text)
        (self.image / name).chmod(0o755)

    def listed(self):
        return {path.stem: json.loads(path.read_text() or "{}") for path in self.folder.glob("*.box")}

    def evict(self):
        [box] = self.listed().values()
        os.killpg(box["pid"], signal.SIGKILL)


def placed(project, times):
    """Waits until the log has told of that many containers."""
    until(lambda: sum(day.read_text().count('"sandbox.placed"') for day in project.audit.glob("*.jsonl")) >= times)
