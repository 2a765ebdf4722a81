"""What the gateway adds to a model call's first byte and to a tool call, and the engine's memory with many streams.

Usage: python benchmarks/gateway.py [CALLS] [STREAMS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# Each call is a new connection with a 100 kB conversation. The time is until the first byte of the reply's body.
CLIENT = """
import http.client, json, os, sys, time, urllib.parse
body = json.dumps({"model": "gpt-5.5", "stream": True, "input": [{"role": "user", "content": "word " * 200}] * 100})
url, seconds = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]), []
for _ in range(int(sys.argv[1])):
    start, connection = time.perf_counter(), http.client.HTTPConnection(url.netloc)
    connection.request("POST", "/v1/responses", body, {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})
    reply = connection.getresponse()
    reply.read(1)
    seconds.append(time.perf_counter() - start)
    assert b"response.completed" in reply.read()
json.dump(seconds, open(f"times-{time.time_ns()}.json", "w"))
"""
# Turns alternate between a reply of text and a reply with a tool call, so that both meet the same load. The times are
# until the first text and until the reply's end. A request that follows a call carries its result.
TOOL_CLIENT = """
import http.client, json, os, sys, time, urllib.parse
url, seconds, history = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]), [], []
for turn in range(int(sys.argv[1])):
    said = [{"role": "user", "content": "word " * 200}] * 100
    body = json.dumps({"model": "gpt-5.5", "stream": True, "input": said + history, "user": f"tool-{turn % 2}"})
    start, connection = time.perf_counter(), http.client.HTTPConnection(url.netloc)
    connection.request("POST", "/v1/responses", body, {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})
    reply = connection.getresponse()
    first = reply.read(1)
    text = time.perf_counter() - start
    events = [json.loads(line[5:]) for line in (first + reply.read()).splitlines() if line]
    seconds.append([turn % 2, text, time.perf_counter() - start])
    history = [event["item"] for event in events if "item" in event]
    history += [{"type": "function_call_output", "call_id": item["call_id"], "output": str(item)} for item in history]
    time.sleep(0.02)
json.dump(seconds, open(f"times-{time.time_ns()}.json", "w"))
"""
DELTA = b'data: {"type": "response.output_text.delta", "delta": "word "}\n\n'
LAST = b'data: {"type": "response.completed", "response": {"usage": {"input_tokens": 1, "output_tokens": 1}}}\n\n'


def tool_call() -> bytes:
    """Return the event of a call with a command that has not been seen before."""
    serial = time.time_ns()
    item = {
        "type": "function_call",
        "call_id": f"call_{serial}",
        "name": "sh",
        "arguments": f'{{"cmd": "ls {serial}"}}',
    }
    return b"data: %s\n\n" % json.dumps({"type": "response.output_item.done", "item": item}).encode()


class Model(ThreadingHTTPServer):
    """Holds each stream after its first event until `streams` are open, and then sends `events` more."""

    request_queue_size = 128

    def __init__(self, streams: int, events: int) -> None:
        together = threading.Barrier(streams)

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                request = self.rfile.read(int(self.headers["content-length"]))
                self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + DELTA)
                together.wait(120)
                time.sleep(0.02)
                self.wfile.write(DELTA * events + (tool_call() if b"tool-1" in request else b"") + LAST)

        super().__init__(("127.0.0.1", 0), Handler)
        self.env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_address[1]}/v1", "OPENAI_API_KEY": "dummy"}
        threading.Thread(target=self.serve_forever, daemon=True).start()


def times(root: Path) -> list[Any]:
    return sorted(value for path in root.glob("times-*.json") for value in json.loads(path.read_text()))


def through_gateway(
    model: Model, agents: int, calls: int, *flags: str, client: str = CLIENT
) -> tuple[list[Any], float]:
    """The calls' times in seconds, and the engine's peak resident memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder, "project")).mkdir()
        tools = {"sh": {"kind": "shell", "command": "cmd"}}
        agent = {"command": ["python3", "client.py", str(calls)], "provider": "openai", "tools": tools}
        plan = {"max_agents": agents, "stages": [{"name": "all", "steps": [{"title": f"t{n}"} for n in range(agents)]}]}
        files = {
            "client.py": client,
            "plan.yaml": json.dumps(plan),
            "bernstein.yaml": json.dumps({"agents": {"a": agent}}),
        }
        for name, text in files.items():
            (root / name).write_text(text)
        env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": folder, **model.env}
        first = "git init -q && git add -A && git -c user.name=B -c user.email=b@example.invalid commit -qm First"
        subprocess.run(["sh", "-c", first], cwd=root, env=env, check=True)
        argv = ["bernstein", "run", "plan.yaml", "--quiet", *flags]
        engine = subprocess.Popen(argv, cwd=root, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, engine.returncode, usage = os.wait4(engine.pid, 0)
        if engine.returncode or len(times(root)) != agents * calls:
            sys.exit("not every call was answered")
        return times(root), usage.ru_maxrss * 1024 / 1e6


def main(calls: int = 300, streams: int = 32) -> None:
    model = Model(1, 10)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", CLIENT, str(calls)], cwd=folder, env=model.env, check=True)
        results = {"direct": times(Path(folder))}
    results["through the gateway"] = through_gateway(model, 1, calls)[0]
    results["with a budget"] = through_gateway(model, 1, calls, "--budget", "100")[0]
    for name, seconds in results.items():
        found = [1000 * value for value in seconds]
        print(f"first byte {name:20} median {statistics.median(found):.1f} ms, 95% {found[calls * 95 // 100]:.1f} ms")
    rule = Path(__file__).parents[1] / "policies/examples/no-terraform-apply.cedar"
    turns = through_gateway(model, 1, calls, "--policy", str(rule), client=TOOL_CLIENT)[0]
    for has_call, name in enumerate(("text, after a result", "text and a tool call")):
        text, end = (1000 * statistics.median(turn[at] for turn in turns if turn[0] == has_call) for at in (1, 2))
        print(f"{name:31} median {text:.1f} ms to the first text, {end:.1f} ms to the end")
    print(f"{streams} agents streaming at once: {through_gateway(Model(streams, 4000), streams, 3)[1]:.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
