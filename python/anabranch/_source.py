"""Where in the user's source an operation comes from."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator

_PACKAGE = os.path.dirname(__file__) + os.sep

_replayed = threading.local()


def user_line() -> str:
    """The line that is being replayed, or else the innermost that runs outside this package."""
    if line := getattr(_replayed, "line", None):
        return str(line)
    frame = sys._getframe()
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return _spelled(frame.f_code.co_filename, frame.f_lineno)


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


@contextlib.contextmanager
def replaying(stack: Iterable[tuple[str, int]]) -> Iterator[None]:
    """Credits operations to the first of these files and lines that is the user's, if one is."""
    outer = getattr(_replayed, "line", None)
    _replayed.line = next((_spelled(*it) for it in stack if not is_ours(it[0])), outer)
    try:
        yield
    finally:
        _replayed.line = outer


def _spelled(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"
