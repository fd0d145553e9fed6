"""A TCP relay in front of the database, which can cut or stall a test's own connections."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

from internals import watch_borrowed_connections
from support import eventually

# The types of the protocol's messages that end a request.
_SYNC, _QUERY, _TERMINATE = b"S", b"Q", b"X"


class Relay:
    """`plan` lists what to do with each of the test's next requests, and `requests` counts them.

    None passes it on; "request" cuts the client off before the server gets it, and leaves the server's
    end open; "answer" cuts once the server has answered; "stall" passes nothing on any more.

    A request is the test's if the thread that made the relay has borrowed its connection from a pool.
    All others pass uncounted: those of a manager's own threads, and those that set up a new connection.
    """

    def __init__(self, url, monkeypatch):
        parts = urlsplit(url)
        self._target = parts.hostname, parts.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        user = parts.netloc.rpartition("@")[0]
        address = f"{user}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=address).geturl() + "&sslmode=disable"
        self.plan, self.requests, self.refusing, self.connections = [], 0, False, 0
        self.refuse_after_cut, self.limit = False, float("inf")
        self._late = []
        self._sockets = []
        self._thread = threading.current_thread()
        self._states = {}  # of the connections, by the client's port
        watch_borrowed_connections(monkeypatch, self._note_borrower)
        threading.Thread(target=self._accept, daemon=True).start()

    def _note_borrower(self, port):
        if port in self._states:
            self._states[port]["borrower"] = threading.current_thread()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, (_, port) = self._listener.accept()
                if self.refusing or self.connections >= self.limit:
                    client.close()
                    continue
                server, state = socket.create_connection(self._target), {}
                self._sockets += [client, server]
                self._states[port] = state
                self.connections += 1
                for pump in (self._up, self._down):
                    threading.Thread(target=pump, args=(client, server, state), daemon=True).start()

    def _up(self, client, server, state):
        with contextlib.suppress(OSError):
            while first := client.recv(1, socket.MSG_PEEK):
                if state.get("borrower") is self._thread and first != _TERMINATE:
                    data = _read_request(client)
                    self.requests += 1
                    state["fate"] = self.plan.pop(0) if self.plan else None
                else:
                    data = client.recv(2**20)
                if state.get("fate") in ("request", "stall"):
                    self._late.append((server, data, state))
                    return self._cut(client) if state["fate"] == "request" else None
                server.sendall(data)
        _shut(server)
        return None

    def _down(self, client, server, state):
        with contextlib.suppress(OSError):
            while data := server.recv(2**20):
                state["answered"] = state.get("fate")
                if state.get("fate") == "answer":
                    return self._cut(client)
                client.sendall(data)
        return _shut(client)

    def deliver_late(self):
        """Gives the server the requests that it never got, and waits until it has dealt with them."""
        for server, request, state in self._late:
            server.sendall(request)
            eventually(lambda state=state: state.get("answered"))

    def _cut(self, client):
        self.refusing = self.refuse_after_cut
        _shut(client)

    def close(self):
        for end in [self._listener, *self._sockets]:
            _shut(end)
            end.close()


def _read_request(client):
    """All that the client sends before it waits for an answer, in however many pieces it comes."""
    request, kind = b"", None
    while kind not in (_SYNC, _QUERY):
        head = client.recv(5, socket.MSG_WAITALL)
        if len(head) < 5:
            raise ConnectionResetError
        kind, length = head[:1], int.from_bytes(head[1:], "big") - 4
        request += head + (client.recv(length, socket.MSG_WAITALL) if length else b"")
    return request


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
