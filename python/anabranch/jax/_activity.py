"""Which values the gradients being traced may depend on.

JAX asks for a derivative rule only by such operands, and some rules are refused by the others. A
value counts as varying unless it is known not to.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import anabranch as ab
from anabranch._dtypes import is_inexact
from anabranch._native import Item


class _Gradients(threading.local):
    """What is kept while the outermost gradient is traced."""

    def __init__(self) -> None:
        self.are_open = False
        self.constants: dict[int, Item] = {}
        """By identity, which holding them keeps unique."""
        self.derivatives: dict[Any, Any] = {}
        """The jaxprs that JAX has given, since an unrolled loop asks for the same ones often."""
        self.orders_served = 0


gradients = _Gradients()


@contextlib.contextmanager
def differentiating(others: Iterable[ab.Array]) -> Iterator[None]:
    """Around a gradient whose function also reads `others`."""
    if gradients.are_open:
        yield
        return
    gradients.are_open = True
    try:
        hold_constant(others)
        yield
    finally:
        gradients.are_open, gradients.constants, gradients.derivatives = False, {}, {}


def varies(x: ab.Array) -> bool:
    return (
        gradients.are_open
        and x._item.is_traced
        and id(x._item) not in gradients.constants
        and is_inexact(x.dtype)
    )


def hold_constant(values: Iterable[ab.Array]) -> None:
    if gradients.are_open:
        gradients.constants.update((id(x._item), x._item) for x in values)
