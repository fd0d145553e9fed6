"""Undoes an answer's Content-Encoding.

The invariant: the result is all that was compressed, or the content is refused. urllib3's decoders would give
the start of a stream that is cut off, and would pass on a compression that they lack as if it were content.
"""

from __future__ import annotations

import zlib

_GZIP = 16 + zlib.MAX_WBITS
_ZLIB = zlib.MAX_WBITS
_BARE_DEFLATE = -zlib.MAX_WBITS
_UNSUPPORTED = ("br", "zstd", "compress", "x-compress")
_PIECE = 1024  # bytes, which expand to about 1 MiB at most
_PADDING = b"\0\r\n\t "


def decompress(content_encoding: str, data: bytes, limit: int) -> bytes:
    """Stops once the result is longer than `limit`. Raises ValueError, whose text quotes no content.

    A name that is no compression is ignored, as some servers put their charset in this header.
    """
    for name in reversed(content_encoding.lower().split(",")):
        if not data or len(data) > limit:
            break
        coding = name.strip()
        if coding in ("gzip", "x-gzip"):
            data = _inflate(data, _GZIP, limit)
        elif coding == "deflate":
            data = _inflate(data, _ZLIB if _has_zlib_header(data) else _BARE_DEFLATE, limit)
        elif coding in _UNSUPPORTED:
            raise ValueError(f"only gzip and deflate are read, not {coding}")
    return data


def _has_zlib_header(data: bytes) -> bool:
    """See RFC 1950. HTTP's deflate should have one, but some servers leave it out."""
    names_deflate = data[0] & 0x0F == zlib.DEFLATED
    return names_deflate and int.from_bytes(data[:2], "big") % 31 == 0


def _inflate(data: bytes, window_bits: int, limit: int) -> bytes:
    """The data may be several streams in a row, and then padding."""
    end = len(data.rstrip(_PADDING))
    result = bytearray()
    position = 0
    stream = zlib.decompressobj(window_bits)
    while len(result) <= limit:
        piece = data[position : position + _PIECE]
        if not piece:
            raise ValueError("it is cut off")
        try:
            result += stream.decompress(piece)
        except zlib.error:
            raise ValueError("it cannot be decompressed") from None
        position += len(piece) - len(stream.unused_data)
        if stream.eof:
            if position >= end:
                break
            stream = zlib.decompressobj(window_bits)
    return bytes(result)
