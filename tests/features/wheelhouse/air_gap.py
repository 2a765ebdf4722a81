"""The site's side of the install test. It runs in a network namespace, in the folder that was carried across."""

import json
import socket
import sys
from pathlib import Path

from tests.features.wheelhouse.bench import CHECKOUT, Desk, guide
from tests.support.model import ScriptedModel
from tests.support.project import Project, gate, step


def main(base):
    operator_gate = Desk(base)
    (operator_gate.bin / "bernstein").unlink()
    operator_gate.env = {name: value for name, value in operator_gate.env.items() if not name.startswith("PIP_")}
    done = operator_gate.shell("".join(map(guide, ("Check before installing", "Install", "Countersign"))))
    assert done.returncode == 0, done.stdout + done.stderr

    project = Project(base / "work")
    project.command = [operator_gate.root / "venv/bin/bernstein"]
    work = "from client import *\nassert call('/v1/chat/completions', {'model': 'local'}) == 200\nopen('made', 'w')\n"
    project.commit({"client.py": (CHECKOUT / "tests/support/client.py").read_text(), "work.py": work})
    project.configure("openai", prices={"local": {"input": 3, "output": 15}}, quality_gates=gate("ls work.py"))
    with ScriptedModel() as model:
        project.use(model)
        run = project.run(step("a", "python3 -B work.py"), flags=model.airgap)
        model.shutdown()
    report = {
        "interfaces": [name for _, name in socket.if_nameindex()],
        "guide": done.stdout,
        "tasks": run.statuses,
        "billed": model.billed,
        "lineage": project.json("lineage", "show", "latest"),
        "verdicts": [
            project.json(*words)["status"] for words in (("audit", "verify"), ("lineage", "verify", "latest"))
        ],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
