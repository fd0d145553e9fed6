"""Where an error arose in the application, and the short text that tells one bug from another.

Both are read from an `ErrorInfo` alone, so they are the same for one that an older release stored or sent.
"""

from __future__ import annotations

import re
import zlib
from itertools import takewhile
from typing import NamedTuple

from wsr_mq._model.message import ErrorInfo
from wsr_mq._model.text import cut, printable

_SHOWN = 160  # characters of an error's text
_COMPARED = 600

_NEXT_EXCEPTION = re.compile(
    r"^(?:The above exception was the direct cause of .*|During handling of the above .*|That led to:"
    r"| +\+.*-{16})$",  # the last is the rule above each member of an exception group
    re.MULTILINE,
)
_GROUP_MARGIN = re.compile(r"^ +(?:\| |\+ Exception Group )", re.MULTILINE)
_HEADING = "Traceback (most recent call last):"
_FRAME = re.compile(r'  File "(.*)", line (\d+), in (.*)')
_DIGIT = re.compile(r"\d")

# Scripts that are written without spaces. A word also ends where one of these begins.
_UNSPACED = (
    r"\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
    r"\u3001-\u312f\u31f0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese and Japanese
    r"\uff01\uff08\uff09\uff1a\uff1b\uff1f\uff61-\uff9f"  # their wide punctuation, and narrow kana
)
_WORD = re.compile(rf"(?:\d|[^\s{_UNSPACED}])+")  # some of those scripts have digits of their own

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/]+)")
_STANDARD = re.compile(r"/lib(?:64)?/(?:python|pypy)\d|/Lib/|^<(?:frozen|attrs) ")
_OWN = re.compile(r"/wsr_mq/(?:_\w+|aio|django|hcsc|http|otel|testing)[/.]")
_FRAMEWORKS = ("asgiref", "django")  # these stand between the library and a handler


class Frame(NamedTuple):
    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}, in {self.function}'

    @property
    def path(self) -> str:
        return self.file.replace("\\", "/")

    @property
    def package(self) -> str | None:
        """The installed package or module that it is in."""
        found = _INSTALLED.match(self.path)
        return found[1] if found else None


def cause_text(reason: str, error: ErrorInfo | None) -> str:
    """One printable line. It has no folder, which may differ between machines and releases."""
    if error is None:
        return reason
    cause = cut(str(error.type), _SHOWN)
    words = " ".join(_WORD.sub(_unless_it_has_a_digit, error.text).split())
    if words:
        cause += f": {cut(words, _SHOWN)}"
    if len(words) > _SHOWN:  # two texts may differ only in what was cut out
        cause += f" #{zlib.crc32(words[:_COMPARED].encode()):08x}"
    place = place_of_error(error)
    if place:
        cause += f" ({place.path.rpartition('/')[2]}:{place.line} in {place.function})"
    return printable(cause)


def _unless_it_has_a_digit(word: re.Match[str]) -> str:
    return "" if _DIGIT.search(word[0]) else word[0]


def place_of_error(error: ErrorInfo) -> Frame | None:
    """The application's innermost frame, in the last exception of the chain that has one.

    The application is the code that is not installed. If all is installed, it is the package that the
    library called, and the other packages are those that it uses.
    """
    stacks = [list(filter(_may_be_the_applications, stack)) for stack in _stacks(error)]
    frames = [frame for stack in stacks for frame in stack]
    if not frames:
        return None
    own = [frame for frame in frames if frame.package is None]
    if not own:
        called = [stack[0] for stack in stacks if stack][-1]
        own = [frame for frame in frames if frame.package == called.package]
    return own[-1]


def _may_be_the_applications(frame: Frame) -> bool:
    if _OWN.search(frame.path):
        return False
    if frame.package:
        return frame.package not in _FRAMEWORKS
    return not _STANDARD.search(frame.path)


def _stacks(error: ErrorInfo) -> list[list[Frame]]:
    """The frames of each exception in the chain. They end where its text begins, which may quote others."""
    traceback = error.traceback
    if _HEADING in error.text:  # it may quote a whole chain
        traceback = traceback.replace(error.text, "")
    if f"+ Exception Group {_HEADING}" in traceback:
        traceback = _GROUP_MARGIN.sub("", traceback)
    stacks = []
    for part in _NEXT_EXCEPTION.split(traceback):
        heading, *lines = part.lstrip("\n").split("\n")
        if heading == _HEADING:
            found = map(_FRAME.fullmatch, takewhile(_is_indented, lines))
            stacks.append([Frame(*frame.groups()) for frame in found if frame])
    return stacks


def _is_indented(line: str) -> bool:
    return line.startswith(" ")
