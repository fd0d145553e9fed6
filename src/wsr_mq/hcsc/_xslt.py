"""XSLT as a transform. Importing this needs no extra."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from wsr_mq._model.errors import ConfigurationError, needs
from wsr_mq._model.text import quoted

if TYPE_CHECKING:
    from wsr_mq.hcsc._stylesheet import Stylesheet


class Xslt:
    """A transform that applies an XSLT 1.0 stylesheet, with `parameters` as text.

    `stylesheet` is text, bytes or a path; a str with no "<" in it is a path. One given as a path may read
    the files under its own folder. None can read other files, write, or use the network.

    Includes and imports are read once, here. `document()` reads its file on each call, and its argument
    must percent-encode spaces and letters that are not ASCII. `document('')` works in every stylesheet. A
    symbolic link out of the folder is refused.

    An error quotes nothing of the body, but passes on the text of an `xsl:message` that terminates. XML
    output in Windows-31J is declared as Shift_JIS.

    The next `Xslt` or `SoapAdapter` reads any result. A stylesheet sees a result with no element, and the
    reply "", as the content of one element, `<text>`.

    Three kinds of result do not say how to read them: plain text, HTML that is not XML, and bytes without an
    XML declaration. Pass these straight to the next step, unchanged. After a queue or another `Xslt` call,
    they are refused like any body that is not XML.
    """

    def __init__(
        self, stylesheet: str | bytes | os.PathLike[str], *, parameters: Mapping[str, str] | None = None
    ) -> None:
        path = None
        if isinstance(stylesheet, os.PathLike) or (isinstance(stylesheet, str) and "<" not in stylesheet):
            path, stylesheet = Path(stylesheet), _read(stylesheet)
        with needs("http"):
            from wsr_mq.hcsc import _stylesheet
        self._compile = functools.partial(
            _stylesheet.Stylesheet,
            _stylesheet.Sources(stylesheet, path),
            _stylesheet.check_parameters({} if parameters is None else parameters),
        )
        self._local = threading.local()
        self._compiled()

    def __call__(self, body: str | bytes) -> str | bytes:
        """The result is text, unless xsl:output names an encoding other than UTF-8."""
        return self._compiled().apply(body)

    def _compiled(self) -> Stylesheet:
        compiled: Stylesheet | None = getattr(self._local, "compiled", None)
        if compiled is None:
            compiled = self._local.compiled = self._compile()
        return compiled


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error  # not the path, which may be a URL with a password
        failure = ConfigurationError(
            f"the stylesheet {quoted(path)} cannot be read ({why}): give a file's path, or the XSLT itself",
            error_code="bad_stylesheet",
        )
    raise failure
