"""The generator of `np.random`, whose state a function takes from NumPy and then hands back."""

from typing import Any, NamedTuple

import numpy as np

from anabranch._core import Array
from anabranch._native import Prim, Tracer, Twister
from anabranch._njit import arrays, flow
from anabranch._njit.numbers import convert, integer, item_of, minus, operate, plus
from anabranch._njit.run import Cell, UnsupportedError, require, run
from anabranch._njit.values import FLOAT, INT, scalar

WORDS = 624
_WORD = np.dtype("uint32")
_UNSEEDED = (
    "inside jit, grad or vmap, njit does not support NumPy's own generator state; call"
    " np.random.seed in the function first"
)


class Generator(NamedTuple):
    """The cells of the state."""

    block: Cell
    used: Cell
    """How many of the block's words have been drawn."""
    spare: Cell
    """Whether the second normal number of a pair is waiting, and that number."""
    is_seeded: Cell

    @staticmethod
    def at(key: Any, used: Any, has_spare: Any, spare: Any, *, is_seeded: bool) -> "Generator":
        cells = Generator(*map(Cell, Generator._fields))
        block = Array._of(Twister.at(arrays.read(key)._item))
        run.state.update(zip(cells, (block, used, (has_spare, spare), is_seeded), strict=True))
        return cells

    def state(self) -> tuple[Any, ...]:
        return (run.state[self.block][-WORDS:], run.state[self.used], *run.state[self.spare])


def seed(value: Any) -> None:
    cells, value = run.conversion.outside.generator(), integer(value)
    for holds in (operate("greater_equal", value, 0), operate("less", value, 2**32)):
        require(holds, ValueError, "Seed must be between 0 and 2**32 - 1")
    block = Array._of(Twister.seeded(item_of(value, _WORD)))
    run.state.update(zip(cells, (block, WORDS, (False, 0.0), True), strict=True))


def _words(count: int) -> list[Any]:
    cells = run.conversion.outside.generator()
    require(run.state[cells.is_seeded], UnsupportedError, _UNSEEDED)

    def refill() -> None:
        run.state[cells.block] = Array._of(Twister.after(run.state[cells.block]._item))
        run.state[cells.used] = minus(run.state[cells.used], WORDS)

    flow.branch(operate("greater", run.state[cells.used], WORDS - count), refill, lambda: None)
    block, used = run.state[cells.block]._item, run.state[cells.used]
    run.state[cells.used] = plus(used, count)
    places = [item_of(plus(used, 1 + k), INT) for k in range(count)]
    words = [Tracer.apply(Prim.gather(0), [block, place])[0] for place in places]
    return [convert(scalar(word, _WORD, False), INT, True) for word in words]


def next_word() -> Any:
    return _words(1)[0]


def next_double() -> Any:
    """From 27 bits of one word and 26 of the next."""
    high, low = (operate("right_shift", *pair) for pair in zip(_words(2), (5, 6), strict=True))
    bits = operate("add", operate("left_shift", high, 26), low)
    return operate("multiply", convert(bits, FLOAT, True), 2.0**-53)


def swap_spare(*new: Any) -> Any:
    cells = run.conversion.outside.generator()
    require(run.state[cells.is_seeded], UnsupportedError, _UNSEEDED)
    old, run.state[cells.spare] = run.state[cells.spare], new
    return old
