"""A backlog on scripted agents that conflict, hang, crash, loop, meet rate limits and write bad code, at random.

The engine is killed several times. Usage: python benchmarks/soak.py [TICKETS] [KILLS] [SEED]
"""

import contextlib
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

AGENTS = 12
CALL = 1000
"""What each model call costs, in micro-dollars."""
TASK_CAP = 10 * CALL

AGENT = r"""
import http.client, json, os, random, re, socket, subprocess, sys, time
prompt = sys.stdin.read()
name = re.search(r"Write (t\d+)", prompt)[1]
server = socket.create_server(("127.0.0.1", 8000))
subprocess.Popen(["setsid", "sh", "-c", "trap '' TERM; sleep 9999; : " + sys.argv[1]])

def call():
    link = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    link.request("POST", "/v1/chat/completions", '{"model": "m", "max_tokens": 100}', key)
    reply = link.getresponse()
    return json.load(reply)["choices"][0] if reply.status == 200 else sys.exit(1)

fate = call()
while fate == "loop":
    call()
if "## Unfinished work" in prompt:
    # Only uncommitted edits go, and only when the prompt names them. Work that had landed is still written twice.
    subprocess.run("git reset -q --hard && git clean -qf work", shell=True, check=True)
with open(f"work/{name}", "a") as file:
    file.write("BAD\n" if fate in ("bad", "crash", "hang") else "good\n")
if fate == "conflict":
    open("shared", "a").write(name + "\n")
if fate == "leak":
    open(f"work/{name}.env", "w").write("AKIA" + "".join(random.choices("BCDFGHJKLMNPQRSTVWZ234567", k=16)))
if fate == "hang":
    time.sleep(9999)
if fate == "crash":
    os.abort()
"""
FATES = {"good": 70, "conflict": 12, "bad": 7, "crash": 4, "hang": 2, "loop": 2, "leak": 1, "limit": 2}
STATE = ".local/state/bernstein/checkouts"


class Model(ThreadingHTTPServer):
    """Its reply tells the agent how to behave."""

    request_queue_size = 128

    def __init__(self, seed: int) -> None:
        self.fates: list[str] = []
        fates, dice = self.fates, random.Random(seed)  # noqa: S311

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["content-length"]))
                fates.append(fate := dice.choices(list(FATES), list(FATES.values()))[0])
                reply = {"model": "m", "choices": [fate], "usage": {"prompt_tokens": 900, "completion_tokens": 100}}
                head = "429 Slow down\r\nretry-after: 1" if fate == "limit" else "200 OK"
                with contextlib.suppress(OSError):
                    self.wfile.write(f"HTTP/1.0 {head}\r\n\r\n{json.dumps(reply)}".encode())

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def billed(self) -> int:
        return CALL * sum(fate != "limit" for fate in self.fates)


class Soak:
    def __init__(self, base: Path, tickets: int, seed: int) -> None:
        self.root, self.model, self.marker, self.peak = base / "project", Model(seed), secrets.token_hex(8), 0.0
        self.names = [f"t{number}" for number in range(tickets)]
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(base),
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.model.server_address[1]}/v1",
        }
        settings = {
            "agents": {"scripted": {"command": ["python3", "-S", "agent.py", self.marker], "provider": "openai"}},
            "model": "m",
            "prices": {"m": {"input": 1, "output": 1}},
            "max_agents": AGENTS,
            "max_retries": 3,
            "task_timeout_s": 10,
            "max_cost_per_agent": TASK_CAP / 1e6,
            "circuit_breaker": 12,
            "quality_gates": {"test_command": "! grep -rq -e BAD -e '<<<<' work shared"},
        }
        files = {
            "agent.py": AGENT,
            "bernstein.yaml": json.dumps(settings),
            "work/.keep": "",
            "shared": "",
            ".gitignore": ".sdd",
        }
        for number, name in enumerate(self.names):
            needs = f"depends_on: t{number - 7}\n" * (number % 10 == 9)
            files[f".sdd/backlog/open/{name}.md"] = f"---\ntitle: Ticket {name}\n{needs}---\nWrite {name}.\n"
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        self.shell(
            "sh", "-c", "git init -q && git add -A && git -c user.name=S -c user.email=s@example.invalid commit -qm 1"
        )

    def shell(self, *argv: str) -> str:
        return subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True, text=True, check=True).stdout

    def engine(self, budget: int, kill_after: int | None = None) -> dict:
        """Runs until it ends, or is killed at that line of its output. Returns the last line."""
        argv, last = ["bernstein", "--headless", "--budget", str(budget / 1e6)], {}
        process = subprocess.Popen(argv, cwd=self.root, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with process.stdout:
            for number, line in enumerate(process.stdout):
                last = json.loads(line)
                if number == kill_after:
                    process.kill()
                    break
        _, process.returncode, usage = os.wait4(process.pid, 0)
        self.peak = max(self.peak, usage.ru_maxrss * 1024 / 1e6)
        return last

    def landed_lines(self) -> list[str]:
        """Returns each line that any commit of the branch added under work/."""
        patches = self.shell("git", "log", "-p", "--format=", "--", "work").splitlines()
        return [line[1:] for line in patches if line.startswith("+") and not line.startswith("++")]

    def orphans(self) -> int:
        found = 0
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                found += self.marker.encode() in path.read_bytes()
        return found

    def verifies(self, *argv: str) -> bool:
        return subprocess.run(argv, cwd=self.root, env=self.env, capture_output=True, check=False).returncode == 0


def soak(base: Path, tickets: int, kills: int, seed: int) -> dict[str, bool]:
    run, dice, start = Soak(base, tickets, seed), random.Random(seed), time.monotonic()  # noqa: S311
    small, ample = tickets * CALL // 4, tickets * TASK_CAP
    paused = run.engine(small)
    held = paused["status"] == "paused" and small <= run.model.billed < small + AGENTS * CALL
    for _ in range(kills):
        run.engine(ample, kill_after=dice.randrange(1, 3 * tickets // (2 * kills)))
    summary = run.engine(ample)
    status = {task["id"]: task["status"] for task in summary["tasks"]}
    done = {name for name in status if status[name] == "done"}
    filed = {path.stem: path.parent.name for path in run.root.glob(".sdd/backlog/*/*.md")}
    (base / "trust.json").write_text(run.shell("bernstein", "keys", "export"))
    standalone = (sys.executable, str(Path(__file__).parents[1] / "audit/verify.py"), "../trust.json", ".sdd/audit")
    attempts = sum(task["attempts"] for task in summary["tasks"])
    print(f"{dict(Counter(status.values()))}: {attempts} attempts, {time.monotonic() - start:.0f} s, {kills} kills")
    print(f"replies: {dict(Counter(run.model.fates))}; billed {run.model.billed / 1e6}, recorded {summary['cost_usd']}")
    print(f"the engine's peak memory: {run.peak:.0f} MB")
    return {
        "the run ended, and most work landed": summary["promoted"] and len(done) > 0.8 * tickets,
        "no bad change landed, and none twice": run.landed_lines() == ["good"] * len(done),
        "the branch holds exactly what is done": {path.name for path in run.root.glob("work/t*")} == done,
        "no ticket was lost": filed == {name: status[name].replace("blocked", "open") for name in run.names},
        "no process or work tree remains": not (run.orphans() or list(run.root.parent.glob(f"{STATE}/*/runs/*"))),
        "the run's budget held": held,
        "each task's cap held": all((task["cost_usd"] or 0) * 1e6 < TASK_CAP + CALL for task in summary["tasks"]),
        "only calls cut by a kill are missing from the cost": 0
        <= run.model.billed - round(summary["cost_usd"] * 1e6)
        <= kills * AGENTS * CALL,
        "the log verifies": run.verifies("bernstein", "audit", "verify") and run.verifies(*standalone),
        "the lineage verifies": run.verifies("bernstein", "lineage", "verify", "latest"),
        "the decisions replay": run.verifies("bernstein", "replay"),
        "the engine stayed under 200 MB": run.peak < 200,
    }


def main(tickets: int = 737, kills: int = 5, seed: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = soak(Path(folder), tickets, kills, seed)
    for promise, kept in results.items():
        print(f"{'ok    ' if kept else 'BROKEN'} {promise}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
