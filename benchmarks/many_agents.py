"""How many agents one engine can drive, when their sandboxes cost this machine nothing, as a cluster's would.

Usage: python benchmarks/many_agents.py [AGENTS...]

This file is also the back end `simulated`, which the engine finds by entry point. Its agents are coroutines that call a
scripted model through the real gateway. The scheduler, the policy, the log, git and the landings are all real.
"""

import asyncio
import contextlib
import json
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bernstein.evidence.records.environment import Confinement
from bernstein.sandbox.protocol import Command, GatewayPort, Result
from bernstein.sandbox.remote.link import first_of
from bernstein.sandbox.unconfined import Unconfined

CALLS, THINKING_S = 3, 10.0
BODY = json.dumps({"model": "gpt-5.5", "stream": True, "input": [{"role": "user", "content": "word " * 200}] * 100})
DELTA = b'data: {"type": "response.output_text.delta", "delta": "word "}\n\n'
LAST = b'data: {"type": "response.completed", "response": {"usage": {"input_tokens": 1, "output_tokens": 1}}}\n\n'


async def call(door: GatewayPort, token: str) -> float:
    """Seconds until the reply's first event."""
    began = time.monotonic()
    reader, writer = await asyncio.open_connection("127.0.0.1", door.port)
    head = f"POST /v1/responses HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {token}\r\n"
    writer.write(f"{head}connection: close\r\ncontent-length: {len(BODY)}\r\n\r\n{BODY}".encode())
    await reader.readuntil(b"output_text.delta")
    waited = time.monotonic() - began
    assert b"response.completed" in await reader.read()
    writer.close()
    return waited


class Simulated(Unconfined):
    confinement = Confinement(backend="simulated", files=False, network=False, processes=False)

    async def run(self, permit: Any, command: Command) -> Result:
        async def work(door: GatewayPort) -> None:
            waits = [await call(door, command.env["OPENAI_API_KEY"]) for _ in range(1 + CALLS)]
            (command.tree / f"{action.task}.wait").write_text(json.dumps(waits[1:]))

        action = permit.redeem()
        if command.gateway_port:
            await first_of(work(command.gateway_port), command.stop.wait())
        return Result("stopped", None, b"") if command.stop.is_set() else Result("exited", 0, b"")


class Model:
    """Holds every agent's first reply until all have called, which shows that all are at work at once."""

    def __init__(self, agents: int, thinking_s: float) -> None:
        self._agents, self._thinking_s, self.all_in = agents, thinking_s, asyncio.Event()
        self.calls: list[float] = []
        self._random = random.Random(1)  # noqa: S311

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
        writer.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + DELTA)
        self.calls.append(time.monotonic())
        if len(self.calls) == self._agents:
            self.all_in.set()
        await self.all_in.wait()
        pause = self._random.uniform(0.5, 1.5) * self._thinking_s / 10
        for _ in range(10):
            await asyncio.sleep(pause)
            writer.write(DELTA * 20)
        writer.write(LAST)
        writer.close()


def prepare(base: Path, agents: int) -> None:
    settings = {"agents": {"a": {"command": ["true"], "provider": "openai"}}, "quality_gates": {"test_command": "true"}}
    plan = {"max_agents": agents, "stages": [{"name": "all", "steps": [{"title": f"t{n}"} for n in range(agents)]}]}
    files = {
        "project/bernstein.yaml": json.dumps({"max_retries": 0, **settings}),
        "project/plan.yaml": json.dumps(plan),
        "plugin/simulated-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: simulated\nVersion: 1\n",
        "plugin/simulated-1.dist-info/entry_points.txt": "[bernstein.sandboxes]\nsimulated = simulated:Simulated\n",
        "plugin/simulated.py": Path(__file__).read_text(),
        ".gitconfig": "[user]\nname = Benchmark\nemail = benchmark@example.invalid\n",
    }
    for name, text in files.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(text)


def use_of(pid: int) -> dict[str, float]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    ticks = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return {
        "engine's CPU s": sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
        "MB": int(status["VmHWM"].split()[0]) * 1024 / 1e6,
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": int(status["Threads"]),
    }


async def measure(base: Path, agents: int, thinking_s: float = THINKING_S, descriptors: int = 1024) -> dict[str, float]:
    """`descriptors` is the soft limit that the engine starts with."""
    prepare(base, agents)
    model, root, found = Model(agents, thinking_s), base / "project", dict[str, float]()
    server = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=agents)
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "HOME": str(base),
        "PYTHONPATH": str(base / "plugin"),
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1",
        "OPENAI_API_KEY": "dummy",
    }

    async def start(line: str) -> asyncio.subprocess.Process:
        with (base / "output").open("a") as output:
            return await asyncio.create_subprocess_shell(line, cwd=root, env=env, stdout=output, stderr=output)

    await (await start("git init -q && git add -A && git commit -qm First")).wait()
    began = time.monotonic()
    engine = await start(f"ulimit -Sn {descriptors}; exec bernstein run plan.yaml --sandbox simulated --quiet")
    while engine.returncode is None:
        if model.all_in.is_set():
            found.setdefault("s until all work", time.monotonic() - began)
        with contextlib.suppress(OSError, KeyError):
            found |= {name: max(value, found.get(name, 0)) for name, value in use_of(engine.pid).items()}
        await asyncio.sleep(0.1)
    found["s in all"] = time.monotonic() - began
    server.close()
    waits = sorted(1000 * wait for path in root.glob("*.wait") for wait in json.loads(path.read_text()))
    if engine.returncode or len(waits) != agents * CALLS or await (await start("bernstein audit verify")).wait():
        sys.exit(f"Not every task landed with a sound log:\n{(base / 'output').read_text()[-2000:]}")
    found["calls a second"] = agents * CALLS / (model.calls[-1] - model.calls[agents])
    return found | {"ms to first byte": statistics.median(waits), "ms at 95%": waits[len(waits) * 95 // 100]}


def main(*counts: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for agents in counts or (50, 250, 500):
        with tempfile.TemporaryDirectory() as folder:
            found = asyncio.run(measure(Path(folder), agents))
        print(f"{agents} agents:", ", ".join(f"{value:.0f} {name}" for name, value in found.items()), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
