"""An RFC 3161 authority on loopback: `openssl ts` behind HTTP, with a throw-away root."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

CONFIG = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
[req]
distinguished_name = name
[name]
"""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        (self.server.folder / "query").write_bytes(self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.canned or self.server.openssl("ts -reply -config ts.cnf -queryfile query")
        self.send_response(200)
        self.send_header("content-type", "application/timestamp-reply")
        self.end_headers()
        self.wfile.write(reply)


class Authority(HTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        folder.mkdir()
        self.folder, self.root, self.canned = folder, folder / "root.pem", None
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        (folder / "ts.cnf").write_text(CONFIG)
        new = "req -config ts.cnf -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
        self.openssl(f"{new} -keyout root.key -out root.pem -subj /CN=Root -addext basicConstraints=critical,CA:true")
        usage = "-addext extendedKeyUsage=critical,timeStamping"
        self.openssl(f"{new} -keyout tsa.key -out tsa.pem -subj /CN=Authority -CA root.pem -CAkey root.key {usage}")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def openssl(self, words):
        return subprocess.run(["openssl", *words.split()], cwd=self.folder, capture_output=True, check=True).stdout

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
