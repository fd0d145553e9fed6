"""Cheroot, as the console runs on it: with a limit on each part of a request."""

from __future__ import annotations

from typing import Any

from cheroot import wsgi
from cheroot.makefile import StreamReader
from cheroot.server import HTTPConnection, HTTPRequest

_MAX_SIZE_LINES = 2**20  # bytes, for all the chunks of a request together


class _Reader(StreamReader):
    """Cheroot gives a size when it reads a header, but none for the line before a chunk."""

    allowance = _MAX_SIZE_LINES

    def readline(self, size: int | None = None, /) -> bytes:
        if size is not None:
            return super().readline(size)
        line = super().readline(self.allowance + 1)
        if len(line) > self.allowance:
            raise ValueError("the chunks' size lines are over the limit of 1 MiB")  # answered with 400
        self.allowance -= len(line)
        return line


class _Request(HTTPRequest):
    def send_headers(self) -> None:
        if self.chunked_read:  # what is left of its body must not be taken for a request
            self.close_connection = True
        super().send_headers()


class _Connection(HTTPConnection):
    RequestHandlerClass = _Request

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.rfile.close()
        self.rfile = _Reader(self.socket)


class ConsoleServer(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = 64 * 2**10
    max_request_body_size = 16 * 2**20  # over the console's own limit, so that its page explains most excess
