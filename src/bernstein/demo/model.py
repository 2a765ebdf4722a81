"""The demo's scripted model: a Chat Completions server on loopback that gives three fixed answers."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "demo-key-that-stays-outside-the-sandbox"

_TEST = """import unittest

from {module} import {function}


class Test(unittest.TestCase):
    def test_{function}(self) -> None:
        self.assertEqual({function}({argument!r}), {expected!r})
"""


def _answer(prompt: str) -> dict[str, str]:
    """The files to write. The first try at the slug is wrong on purpose."""
    if prompt.startswith("# Task: Add a word counter"):
        test = _TEST.format(module="words", function="count", argument="a b  c", expected=3)
        return {"words.py": "def count(text):\n    return len(text.split())\n", "test_words.py": test}
    if prompt.startswith("# Task: Add a slug"):
        lower = ".lower()" if "Why the last attempt failed" in prompt else ""
        test = _TEST.format(module="slug", function="slug", argument="Hello World", expected="hello-world")
        return {"slug.py": f"def slug(text):\n    return '-'.join(text{lower}.split())\n", "test_slug.py": test}
    return {"USAGE.md": "# Usage\n\n`words.count(text)` counts words, and `slug.slug(text)` makes a slug.\n"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt = request["messages"][0]["content"]
        content = json.dumps(_answer(prompt))
        reply = {
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": content}}],
            "usage": {"prompt_tokens": len(prompt) // 4, "completion_tokens": len(content) // 4},
        }
        known = self.headers["authorization"] == f"Bearer {KEY}"
        body = json.dumps(reply if known else {"error": {"message": "wrong key"}}).encode()
        self.send_response(200 if known else 401)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def scripted_model() -> Iterator[int]:
    """Yields its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
