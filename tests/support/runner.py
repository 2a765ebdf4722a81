"""Runs the steps of action.yml as GitHub's runner does. Only the upload is a stand-in: it copies the folder."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

CHECKOUT = Path(__file__).parents[2]
ACTION = YAML(typ="safe").load(CHECKOUT / "action.yml")


class Job:
    """`installer` is the environment for the install step. Without one, this checkout's command is put on PATH."""

    def __init__(self, project, installer=None, **inputs):
        self.project, self._installer = project, installer
        self.temp = Path(tempfile.mkdtemp(dir=project.base, prefix="runner temp "))
        self.log, self.failed, self.artifact = "", None, None
        self.values = {f"inputs.{name}": spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        self.values |= {f"inputs.{name.replace('_', '-')}": str(value) for name, value in inputs.items()}
        for tool in ("mktemp", "od", "tee", "tail", "tar", "gzip"):
            project.provide(tool, shutil.which(tool))
        self.env = project.env | {"RUNNER_OS": "Linux", "RUNNER_TEMP": str(self.temp)}
        self.env |= {"GITHUB_ACTION_PATH": str(CHECKOUT), "GITHUB_STEP_SUMMARY": str(self.temp / "summary")}
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "always()").split(" && ")
            # A condition that does not say `always()` also needs every earlier step to have worked.
            may_run = not self.failed or step.get("if", "").startswith("always()")
            if may_run and all(self._value(part) == "true" for part in condition):
                code = self._step(step)
                self.values[f"steps.{step['id']}.outcome"] = "failure" if code else "success"
                self.failed = self.failed or (code and (step["id"], code)) or None
        self.outputs = {name: self._expand(spec["value"]) for name, spec in ACTION["outputs"].items()}

    @property
    def summary(self):
        return (self.temp / "summary").read_text()

    def _value(self, expression):
        if compared := re.fullmatch(r"(\S+) (==|!=) '(\w*)'", expression):
            return str((self._value(compared[1]) == compared[3]) == (compared[2] == "==")).lower()
        if expression.startswith("steps."):
            return self.values.get(expression, "")
        return "true" if expression == "always()" else self.values[expression]

    def _expand(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: self._value(found[1]), text)

    def _step(self, step):
        if "uses" in step:
            self.artifact = self.temp / "uploaded" / self._expand(step["with"]["name"])
            shutil.copytree(self._expand(step["with"]["path"]), self.artifact)
            return not any(self.artifact.iterdir())
        if step["id"] == "install" and not self._installer:
            self.project.program("bernstein", f'#!/bin/sh\nexec {sys.executable} -P -m bernstein "$@"\n')
            return 0
        files = {f"GITHUB_{name}": self.temp / f"{step['id']}.{name}" for name in ("OUTPUT", "ENV", "PATH")}
        env = self.env | {name: self._expand(text) for name, text in step.get("env", {}).items()} | files
        done = subprocess.run(
            [self.project.bin / "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", self._expand(step["run"])],
            cwd=self.project.root,
            env=env | (self._installer if step["id"] == "install" else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.log += done.stdout
        outputs, variables, folders = (
            path.read_text().splitlines() if path.exists() else [] for path in files.values()
        )
        self.values |= dict(f"steps.{step['id']}.outputs.{line}".split("=", 1) for line in outputs)
        self.env |= dict(line.split("=", 1) for line in variables)
        self.env["PATH"] = ":".join([*folders, self.env["PATH"]])
        return done.returncode
