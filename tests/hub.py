"""A stand-in for the Hugging Face hub on loopback. Unknown names get the 401 of the real one."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

COMMIT = "c" * 40
TOKEN = "hf_accepted"


def digest(data):
    return hashlib.sha256(data).hexdigest()


@contextmanager
def hub(models):
    """`models` has the bytes of each file of each model. Those of `gated/` need `TOKEN`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, rest = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)([^?]*)", self.path).groups()
            files = models.get(name)
            if files is None:
                return self.answer(401, {"X-Error-Code": "RepoNotFound"})
            if rest.startswith("/tree/"):
                listed = [
                    {"type": "file", "path": path, "size": len(data), "oid": digest(data)}
                    for path, data in files.items()
                ]
                return self.answer(200, {}, json.dumps(listed).encode())
            if not rest.startswith("/resolve/"):
                siblings = [{"rfilename": path} for path in files]
                card = {"id": name, "sha": COMMIT, "siblings": siblings}
                return self.answer(200, {}, json.dumps(card).encode())
            if name.startswith("gated/") and self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.answer(401, {"X-Error-Code": "GatedRepo"})
            data = files[rest.split("/", 3)[3]]
            return self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{digest(data)}"'}, data)

        do_HEAD = do_GET

        def answer(self, status, headers, body=b""):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
