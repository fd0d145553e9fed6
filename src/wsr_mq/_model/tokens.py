"""The secrets that guard a server."""

from __future__ import annotations

import hashlib
import hmac
import re

from wsr_mq._model.errors import ConfigurationError

_TOKEN = re.compile(r"[!-~]([ -~]{0,4094}[!-~])?")
_MIN_CONSOLE_TOKEN = 16  # characters


def check_token(token: str) -> str:
    if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise ConfigurationError(
            "the token is not valid: give 1 to 4,096 ASCII characters, with no line break and no space at "
            "either end, such as secrets.token_urlsafe() makes"
        )
    return token


def check_console_token(token: str) -> str:
    """A person may choose this one, and nothing limits the guesses at it."""
    if len(check_token(token)) < _MIN_CONSOLE_TOKEN:
        raise ConfigurationError(
            f"the console's token is short enough to guess: give at least {_MIN_CONSOLE_TOKEN} characters, "
            "such as secrets.token_urlsafe() makes"
        )
    return token


def is_token(given: str, token: str) -> bool:
    """Digests have one length, so comparing them does not give away the token's."""
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in (given, token))
    return hmac.compare_digest(*digests)
