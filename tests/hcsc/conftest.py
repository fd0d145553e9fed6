import contextlib
import http.server
import threading

import pytest
from hcsc.saga import Saga


@pytest.fixture
def saga(open_manager, store, clock):
    return Saga(open_manager, store, clock)


class Service(http.server.ThreadingHTTPServer):
    """An HTTP server on loopback that records its requests and answers as a test says."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/soap"
        self.requests = []
        self.finished = threading.Event()
        self.answer(b"")

    def answer(self, data, status=200, content_type="text/xml", **headers):
        data = data.encode() if isinstance(data, str) else data

        def respond(handler):
            handler.send_response(status)
            for name, value in {"Content-Type": content_type, "Content-Length": len(data), **headers}.items():
                handler.send_header(name, value)
            handler.end_headers()
            handler.wfile.write(data)

        self.respond = respond


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.headers, self.body))
        self.server.respond(self)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serving():
    """Runs a socketserver on a thread until the test ends."""
    with contextlib.ExitStack() as stack:

        def serving(server):
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            return server

        yield serving


@pytest.fixture
def service(serving):
    yield (server := serving(Service()))
    server.finished.set()
