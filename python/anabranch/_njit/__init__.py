"""`njit`: plain Python over NumPy arrays, converted to the tracer's branches and loops.

The function's syntax tree is walked once, as an interpreter would. What is known is a Python value,
and what only the run knows is a `Scalar` or lies in a buffer. All that can change is in a `Cell`,
so a branch or a loop is traced by finding the cells that it changes, and passing those through it.
"""

from anabranch._njit.dispatcher import Dispatcher, njit

__all__ = ["Dispatcher", "njit"]
