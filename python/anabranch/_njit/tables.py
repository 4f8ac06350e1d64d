"""Dicts and sets as values. Each is a few lists, which `hashing` works on."""

from typing import Any, NamedTuple

import numpy as np

from anabranch._core import Array
from anabranch._njit import heap, lists, numbers
from anabranch._njit.numbers import convert, operate
from anabranch._njit.run import refuse
from anabranch._njit.values import FLOAT, INT, ListRef, is_number, kind_name, scalar, type_of

_WORD = np.dtype("uint64")
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Dict(NamedTuple):
    keys: ListRef
    values: ListRef
    is_alive: ListRef
    slots: ListRef
    size: ListRef
    """Its one element is the number of entries that are alive."""


class Set(Dict):
    """It keeps no order of CPython's, so nothing may show its own."""


def new_table(is_set: bool) -> Dict:
    contents = (), (), (), lists.grown((-1,) * 8), (0,)
    return (Set if is_set else Dict)(*(ListRef(heap.new(it)) for it in contents))


def parts(table: Dict) -> tuple[Any, ...]:
    """Each is a list to the code that is converted."""
    return tuple(table)


def hashed(key: Any) -> Any:
    """A Python int that is not negative. Equal numbers of different types give the same."""
    mixed: Any = np.uint64(0)
    for part in lists.columns(key):
        if not is_number(part) or type_of(part)[0].kind == "c":
            refuse(f"{kind_name(part)} as a key", "use real numbers, or tuples of them")
        word = convert(part, type_of(part)[0])
        if word.dtype.kind == "f":
            fraction = operate("remainder", convert(word, FLOAT), 1.0)
            whole, fraction = (_bits(it) for it in (word, operate("multiply", fraction, 2.0**52)))
            word = operate("bitwise_xor", whole, fraction)
        mixed = operate("multiply", operate("add", mixed, _bits(word)), _GOLDEN_RATIO)
        mixed = operate("bitwise_xor", mixed, operate("right_shift", mixed, 32))
    return numbers.convert(operate("right_shift", mixed, 1), INT, True)


def _bits(x: Any) -> Any:
    """A number's whole part, modulo 2**64."""
    array = Array._of(numbers.item_of(x, x.dtype))
    return scalar(array.astype(INT).astype(_WORD)._item, _WORD, False)
