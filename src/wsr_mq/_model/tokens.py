"""The secrets that guard a server."""

from __future__ import annotations

import hashlib
import hmac
import re

from wsr_mq._model.errors import ConfigurationError

_TOKEN = re.compile(r"[!-~]([ -~]{0,4094}[!-~])?")


def check_token(token: str) -> str:
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise ConfigurationError(
            "the token is not valid: give 1 to 4,096 ASCII characters, with no line break and no space at "
            "either end, such as secrets.token_urlsafe() makes"
        )
    return token


def is_token(given: str, token: str) -> bool:
    """Digests have one length, so comparing them does not give away the token's."""
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in (given, token))
    return hmac.compare_digest(*digests)
