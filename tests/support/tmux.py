"""A real terminal: a tmux server of the test's own, with one window."""

import os
import re
import shlex
import shutil
import subprocess
import time
import uuid

import pytest


class Window:
    """Runs a command, and then says how it exited. The server has no configuration, and only the given variables."""

    def __init__(self, folder, argv, cwd, env, size=(150, 50)):
        if not (program := shutil.which("tmux", path=os.defpath) or shutil.which("tmux")):
            pytest.skip("tmux is not installed: sh scripts/set-up.sh tmux")
        # The socket's path is relative, because an absolute one could be too long.
        self._command = [program, "-u", "-f", "/dev/null", "-S", f"tmux-{uuid.uuid4().hex[:8]}"]
        self._folder, self._env = folder, {**env, "SHELL": "/bin/sh"}
        script = f"cd {shlex.quote(str(cwd))}; {shlex.join(map(str, argv))}; echo [exit $?]; exec cat"
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "sh", "-c", script)

    def tmux(self, *args, check=True):
        argv = [*self._command, *map(str, args)]
        return subprocess.run(argv, cwd=self._folder, env=self._env, capture_output=True, text=True, check=check).stdout

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-500", *options)

    def until(self, pattern, times=1, pause_s=0.05):
        """Waits until the screen shows this. The limit only makes a failure say what it showed instead."""
        deadline = time.monotonic() + float(os.environ.get("SCREEN_TIMEOUT_S", "180"))
        while len(re.findall(pattern, screen := self.screen())) < times:
            assert time.monotonic() < deadline, f"no {pattern} on:\n{screen}"
            time.sleep(pause_s)
        return screen

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def paste(self, text):
        self.tmux("set-buffer", text, ";", "paste-buffer", "-p")

    def close(self):
        self.tmux("kill-server", check=False)
