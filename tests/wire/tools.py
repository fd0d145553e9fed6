"""Hand-made requests, and servers and proxies that misbehave."""

import contextlib
import http.client
import http.server
import io
import json
import re
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).parents[2]
TOKEN = "open-sesame"
WSRM = "{http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd}"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


LONE, MESSAGE, PAYLOAD, ANSWER = blocks("wire.md", "xml")
TEA = "two pots of tea"


def envelope(number=0, fields=None, body=TEA):
    """The manual's envelope, with changes."""
    text = LONE.replace('number="0"', f'number="{number}"').replace(TEA, body)
    if fields is not None:
        text = text.replace("</soap:Header>", f"<mq:Message>{fields}</mq:Message></soap:Header>")
    return text.replace("<soap:Envelope", '<soap:Envelope xmlns:mq="urn:wsr-mq:wire:1"')


MULTIPART = "multipart/related; boundary=b"


def batch(*envelopes):
    return "".join(f"--b\r\nContent-Type: text/xml\r\n\r\n{text}\r\n" for text in envelopes) + "--b--\r\n"


def address(url):
    return urlsplit(url).hostname, urlsplit(url).port


def post(url, body, content_type="text/xml", authorization=f"Bearer {TOKEN}", method="POST"):
    """Returns the status and the answer."""
    headers = {"Content-Type": content_type, **({"Authorization": authorization} if authorization else {})}
    with contextlib.closing(http.client.HTTPConnection(*address(url), timeout=20)) as connection:
        connection.request(method, "/", body.encode() if isinstance(body, str) else body, headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def call(app, queue="requests", data=b"{}", options=None, token=TOKEN, **more):
    """Posts to a queue with no server between. Returns the status, the answer and its headers."""
    environ = {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": f"/queues/{queue}",
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": str(len(data)),
        "HTTP_AUTHORIZATION": f"Bearer {token}",
        "wsgi.input": io.BytesIO(data),
    }
    if options is not None:
        environ["HTTP_WSR_MQ_OPTIONS"] = json.dumps(options)
    started = []
    [answer] = app(environ | more, lambda *start: started.extend(start))
    status, headers = started
    assert dict(headers)["Content-Type"] == "application/json"
    return int(status[:3]), json.loads(answer), dict(headers)


def head(length, token=TOKEN):
    lines = ["POST / HTTP/1.1", f"Authorization: Bearer {token}", "Content-Type: text/xml"]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def read_to_end(sock):
    data = b""
    with contextlib.suppress(ConnectionError):
        while piece := sock.recv(65536):
            data += piece
    return data


def reply(status, body=b"", *headers):
    lines = [f"HTTP/1.1 {status} Whatever", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class Fake(http.server.ThreadingHTTPServer):
    """Calls `behave(request)`, which may read `.body`. Bytes that it returns are the whole raw answer.

    After None, it hangs up.
    """

    def __init__(self, behave):
        self.requests, self.done = [], threading.Event()
        fake = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                self.body = self.rfile.read(int(self.headers["Content-Length"]))
                fake.requests.append((self.client_address, self.headers, self.body))
                answer = behave(self)
                self.close_connection = answer is None
                self.wfile.write(answer or b"")

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up on it."""

    def close(self):
        self.done.set()
        self.shutdown()
        self.server_close()


def forward(request, url):
    return reply(*post(url, request.body, request.headers["Content-Type"], request.headers["Authorization"]))


def cutting(url, chance, cuts):
    """A behaviour that cuts requests to `url` and its answers at any byte, and notes each in `cuts`."""

    def behave(request):
        cuts.append(cut := chance.choice(["request", "answer", None]))
        if cut == "request":
            whole = head(len(request.body)).replace(b"text/xml", request.headers["Content-Type"].encode())
            whole += request.body
            with socket.create_connection(address(url)) as sock:
                sock.sendall(whole[: chance.randrange(len(whole))])
                sock.shutdown(socket.SHUT_WR)
                request.wfile.write(read_to_end(sock))
            return None
        answer = forward(request, url)
        if cut == "answer":
            request.wfile.write(answer[: chance.randrange(len(answer))])
        return None if cut else answer

    return behave
