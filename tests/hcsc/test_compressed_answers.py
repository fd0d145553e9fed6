"""A compressed answer is the reply only if it is whole, for both adapters."""

import gzip
import random
import zlib

import pytest
from hcsc.test_rest import Hub
from hcsc.test_soap import envelope

from wsr_mq.hcsc import HttpAdapter, SoapAdapter

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("adapter", [HttpAdapter, SoapAdapter])]

TEXT = random.Random(1).randbytes(5000).hex()
XML = envelope(f"<a>{TEXT}</a>").encode()
GZIP = gzip.compress(XML, mtime=0)
ZLIB = zlib.compress(XML)
BARE = ZLIB[2:-4]

WHOLE = {
    "gzip": ("GZip", GZIP),
    "x-gzip": ("x-gzip", GZIP),
    "two members": ("gzip", gzip.compress(XML[:99]) + gzip.compress(XML[99:])),
    "padded": ("gzip", GZIP + b"\0\r\n"),
    "deflate": ("deflate", ZLIB),
    "bare deflate": ("deflate", BARE),
    "twice": ("deflate, gzip", gzip.compress(ZLIB)),
    "a charset": ("UTF-8", XML),
}
BROKEN = {
    "only a header": ("gzip", GZIP[:10], "cut off"),
    "half": ("gzip", GZIP[:2000], "cut off"),
    "no checksum": ("gzip", GZIP[:-8], "cut off"),
    "second member cut": ("gzip", GZIP + GZIP[:1], "cut off"),
    "second member damaged": ("gzip", GZIP + GZIP[:-8] + bytes(8), "cannot be decompressed"),
    "one byte": ("deflate", ZLIB[:1], "cut off"),
    "deflate": ("deflate", ZLIB[:-1], "cut off"),
    "bare deflate": ("deflate", BARE[:2000], "cut off"),
    "inner": ("deflate, gzip", gzip.compress(ZLIB[:2]), "cut off"),
    "brotli": ("br", b"\x0b\x00\x80a\x03", "not br"),
    "too large": ("gzip", gzip.compress(bytes(2**20)) * 65, "over the limit"),
}


@pytest.fixture
def new_store():
    """The store plays no part here."""
    return lambda: ":memory:"


@pytest.fixture
def hub(open_manager, clock):
    return Hub(open_manager("hub", clock=clock))


@pytest.mark.parametrize(("coding", "data"), WHOLE.values(), ids=WHOLE)
def test_a_whole_stream_is_the_reply(hub, service, adapter, coding, data):
    service.answer(data, **{"Content-Encoding": coding})
    assert f">{TEXT}</a>" in hub.call(adapter(service.url), "<check/>").body


def test_no_content_needs_no_stream(hub, service, adapter):
    service.answer(b"", **{"Content-Encoding": "gzip"})
    reply = hub.call(adapter(service.url), "<check/>")
    assert (reply.fault, reply.body) == (None, None if adapter is HttpAdapter else "")


@pytest.mark.parametrize(("coding", "data", "cause"), BROKEN.values(), ids=BROKEN)
def test_any_other_is_no_reply_and_is_not_posted_again(hub, service, adapter, coding, data, cause):
    service.answer(data, **{"Content-Encoding": coding})
    assert hub.call(adapter(service.url), "<check/>") is None
    assert cause in hub.death().error.text
    assert len(service.requests) == 1
