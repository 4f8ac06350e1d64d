"""Where in the user's source an operation comes from."""

import os
import sys

_PACKAGE = os.path.dirname(__file__) + os.sep


def user_line() -> str:
    """The innermost line that is running outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
