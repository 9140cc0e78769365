"""A proxy on loopback that makes a sound server look faulty, by changing what passes through."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _unchanged(*_):
    pass


@contextmanager
def tampered(
    server, request=_unchanged, choice=_unchanged, block=_unchanged, key=None, closed_path=None
):
    """Yields the proxy's URL. It reads every reply to its end, so it passes on no disconnect.

    `request(body)` and `choice(choice, said)` edit a request and each choice of its reply in place.
    `block(said)` edits each block of a message, or each start and delta of one.
    """

    def edit(data):
        reply = json.loads(data)
        for each in reply.get("choices", []):
            choice(each, each.get("message") or each.get("delta", {}))
        for each in (*reply.get("content", []), reply.get("content_block"), reply.get("delta")):
            if isinstance(each, dict):
                block(each)
        return json.dumps(reply).encode()

    class Handler(BaseHTTPRequestHandler):
        log_message = _unchanged

        def do_GET(self):
            self.forward(None)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            request(body)
            self.forward(json.dumps(body))

        def forward(self, body):
            is_unknown = key and self.headers["authorization"] != f"Bearer {key}"
            if is_unknown or self.path == closed_path:
                self.send_error(401)
                return
            with closing(HTTPConnection(server.address)) as upstream:
                upstream.request(self.command, self.path, body)
                response = upstream.getresponse()
                lines = response.read().split(b"\n")
            for place, line in enumerate(lines):
                if line.startswith((b"{", b"data: {")):
                    start = line.index(b"{")
                    lines[place] = line[:start] + edit(line[start:])
            with suppress(ConnectionError):
                self.send_response(response.status)
                self.end_headers()
                self.wfile.write(b"\n".join(lines))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = False  # So that no request outlives its test.
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def reasoning_as_content(_, said):
    if reasoning := said.pop("reasoning_content", None):
        said["content"] = reasoning + (said.get("content") or "")


def leak_marker(_, said):
    if said.get("content"):
        said["content"] = "</think>" + said["content"]
