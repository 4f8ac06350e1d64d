"""The values of a function that is being converted. Whatever is known stays a Python value."""

import enum
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anabranch._core import Array, Bounds
from anabranch._dtypes import DType
from anabranch._native import Item
from anabranch._njit.run import Cell

BOOL, INT, FLOAT, COMPLEX = map(np.dtype, ("bool", "int64", "float64", "complex128"))
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}

# fmt: off
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "power": operator.pow, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "greater": operator.gt,
    "less_equal": operator.le, "greater_equal": operator.ge, "negative": operator.neg,
    "positive": operator.pos, "invert": operator.invert, "absolute": operator.abs,
}
"""Python's operators, by the names of their ufuncs."""
# fmt: on

ANY_INT: Bounds = (-(2**63), 2**63 - 1)
SIZES: Bounds = (0, 2**48)
COUNTED = 2**56
"""No run lasts long enough to count past this in small steps."""


class Anchor(NamedTuple):
    """An integer is `root + offset` or, unless `is_exact`, at most that."""

    root: "Scalar"
    offset: int
    is_exact: bool


class Scalar:
    """A number that only the run knows. It is `weak` if it is Python's and not NumPy's."""

    __slots__ = ("anchor", "bounds", "dtype", "item", "opposite", "weak")

    def __init__(self, item: Item, dtype: DType, weak: bool, bounds: Bounds | None = None) -> None:
        self.item, self.dtype, self.weak = item, dtype, weak
        self.bounds = bounds or range_of(dtype)
        self.anchor: Anchor | None = None
        self.opposite: Scalar | None = None
        """The flag that this is the negation of, on which a branch is cheaper."""

    @property
    def array(self) -> Array:
        return Array._of(self.item, self.weak and self.dtype != BOOL)


def scalar(item: Item, dtype: DType, weak: bool, bounds: Bounds | None = None) -> Any:
    """A `Scalar`, or the number itself if it is a constant."""
    if item.is_traced:
        return Scalar(item, dtype, weak, bounds)
    return item.numpy().item() if weak else item.numpy()[()]


@functools.cache
def range_of(dtype: DType) -> Bounds:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype == BOOL else ANY_INT


def is_number(x: Any) -> bool:
    return isinstance(x, Scalar | int | float | complex | np.number | np.bool_)


def type_of(x: Any) -> tuple[DType, bool]:
    """A number's dtype, and whether it is weak."""
    if isinstance(x, Scalar):
        return x.dtype, x.weak
    if isinstance(x, np.generic):
        return x.dtype, False
    return PYTHON_DTYPES.get(type(x), INT), True


def bounds_of(x: Any) -> Bounds:
    if isinstance(x, Scalar):
        return x.bounds
    return (int(x), int(x)) if isinstance(x, int | np.integer | np.bool_) else ANY_INT


def is_same(a: Any, b: Any) -> bool:
    """Whether they are known to be one value."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Scalar):
        return False
    return repr(a) == repr(b) if is_number(a) else isinstance(a, str | np.dtype) and a == b


class Layout(enum.IntEnum):
    """What is known of where a view's elements lie in its buffer."""

    STRIDED = 0
    CONTIGUOUS = 1
    WHOLE = 2


@dataclass(frozen=True, eq=False)
class View:
    """A NumPy array. Element `i` is at `offset + sum(i * strides)` of the buffer in `cell`."""

    cell: Cell
    dtype: DType
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any
    layout: Layout
    source: Any = None
    """How to cut it out of another view, where that is quicker than listing its positions."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Buffer(NamedTuple):
    """What an array's cell holds."""

    flat: Array
    is_shared: Any = False
    """Whether NumPy would share it with something of which we hold a copy."""
    shaped: tuple[tuple[Any, ...], Array] | None = None
    """A shape, and the array in that shape from which `flat` was made."""


@dataclass(frozen=True, eq=False)
class ListRef:
    """A list. Its cell holds a tuple of the elements, or a `Grown`."""

    cell: Cell


@dataclass(frozen=True, eq=False)
class Maybe:
    """`value` if `is_present`, and otherwise `other`, which is None or `UNBOUND`."""

    value: Any
    is_present: Any
    other: Any


@dataclass(frozen=True)
class Clash:
    """Values that met and have no common type. It is an error only to use the outcome."""

    kinds: str


UNBOUND = object()


def kind_name(x: Any) -> str:
    """Words for the type of `x`."""
    if isinstance(x, View):
        return f"a {x.ndim}-d array of {x.dtype}"
    if isinstance(x, ListRef):
        return "a list"
    if type(x) is tuple:
        return f"a tuple of {len(x)}"
    return f"a number ({type_of(x)[0]})" if is_number(x) else f"a {type(x).__name__}"
