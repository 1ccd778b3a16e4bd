"""A file server on loopback, with range requests and optionally TLS."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        if self.server.context:
            self.server.client_certificates.append(self.connection.getpeercert())
        response = self.server.responses.get(self.path, 404)
        headers = {}
        if isinstance(response, int):
            status, content = response, b""
        elif isinstance(response, str):
            status, content = 302, b""
            headers["Location"] = response
        elif match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start = int(match[1])
            status, content = 206, response[start : int(match[2]) + 1]
            headers["Content-Range"] = f"bytes {start}-{start + len(content) - 1}/{len(response)}"
        else:
            status, content = 200, response
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serve_responses(responses, context=None):
    """Serve `responses` by path: bytes as a file, a string as a redirection, and an integer as that HTTP status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.context = context
        server.responses = responses
        server.requested_paths = []
        server.client_certificates = []
        server.url = f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
