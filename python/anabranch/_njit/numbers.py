"""Arithmetic with the dtypes of NumPy and the errors of CPython."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import Array
from anabranch._dtypes import DType
from anabranch._native import Item, Prim, Tracer
from anabranch._njit.bounds import anchor_of, below, compared, extremes_of, narrowed
from anabranch._njit.run import UnsupportedError, fail, refuse, require
from anabranch._njit.values import (
    ANY_INT,
    BOOL,
    FLOAT,
    INT,
    OPERATORS,
    Anchor,
    Scalar,
    bounds_of,
    is_same,
    range_of,
    scalar,
    type_of,
)

# fmt: off
_COMPARISONS = {
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge",
}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_PRIMITIVES = {
    **_COMPARISONS, **_BITWISE, "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div",
}
# fmt: on
_TOO_LARGE = "a Python int does not fit 64 bits; use a float, or np.uint64 to wrap around"
_primitive = functools.cache(Prim.elementwise)
_cast = functools.cache(lambda dtype: Prim.cast(dtype.name))
_name = functools.cache(lambda dtype: dtype.name)


def item_of(x: Any, dtype: DType) -> Item:
    """A number or an `Array` in this dtype. As in NumPy, a Python int must fit it."""
    if isinstance(x, Array):
        return x._item if x.dtype == dtype else Tracer.apply(_cast(dtype), [x._item])[0]
    if not isinstance(x, Scalar):
        try:
            return Item(np.array(x, dtype), _name(dtype), False)
        except (OverflowError, ValueError) as error:
            fail(type(error), _TOO_LARGE if dtype == INT and type(x) is int else str(error))
    if x.dtype == dtype:
        return x.item
    if x.weak and x.dtype == INT and dtype.kind in "iu":
        require_within(x, dtype)
    return Tracer.apply(_cast(dtype), [x.item])[0]


def require_within(x: Scalar, dtype: DType) -> None:
    (low, high), (least, most) = x.bounds, range_of(dtype)
    above = low >= least or operate("greater_equal", x, least)
    under = high <= most or operate("less_equal", x, most)
    require(both(above, under), OverflowError, f"an integer is out of bounds for {dtype}:", x)


def convert(x: Any, dtype: DType, weak: bool = False) -> Any:
    if type_of(x) == (dtype, weak):
        return x
    (low, high), (least, most) = bounds_of(x), range_of(dtype)
    is_kept = type_of(x)[0].kind in "biu" and dtype.kind in "iu" and least <= low and high <= most
    result = scalar(item_of(x, dtype), dtype, weak, (low, high) if is_kept else None)
    if is_kept and isinstance(result, Scalar):
        result.anchor = anchor_of(x)
    return result


@functools.cache
def _resolved(name: str, types: tuple[tuple[DType, bool], ...]) -> tuple[DType, ...]:
    """The dtypes in which a ufunc takes operands of these types, and then that of its result."""
    has_strong = not all(weak for _, weak in types)
    python = {"i": int, "f": float, "c": complex}
    given = [python.get(it.kind, it) if weak and has_strong else it for it, weak in types]
    if name in _COMPARISONS and all(it.kind in "biu" for it, _ in types):
        given = [it for it, _ in types]
    return tuple(getattr(np, name).resolve_dtypes((*given, None)))


def elementwise(name: str, operands: Sequence[Any]) -> tuple[Item, DType]:
    """NumPy's ufunc, on numbers and `Array`s."""
    types = tuple((x.dtype, False) if isinstance(x, Array) else type_of(x) for x in operands)
    if name in _COMPARISONS and any(type(x) is int and x > ANY_INT[1] for x in operands):
        types = tuple((np.dtype("uint64"), False) if weak else (it, weak) for it, weak in types)
    try:
        *dtypes, result = _resolved(name, types)
    except TypeError:
        kinds = " and ".join(str(dtype) for dtype, _ in types)
        refuse(f"{name} of {kinds}, nor does NumPy", "convert the operands")
    items = [item_of(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    if name in _PRIMITIVES and dtypes[0] == dtypes[1] and (dtypes[0] != BOOL or name in _BITWISE):
        return Tracer.apply(_primitive(_PRIMITIVES[name]), items)[0], result
    arrays: list[Any] = [Array._of(item) for item in items]
    if name == "power" and type(operands[1]) in (int, float) and operands[1] in (0.5, *range(1, 9)):
        arrays[1] = 0.5 if operands[1] == 0.5 else int(operands[1])
    return items[0] if name == "positive" else item_of(getattr(anp, name)(*arrays), result), result


def operate(name: str, *xs: Any, wraps: bool = False) -> Any:
    """A Python operator on numbers. If `wraps`, only the low 64 bits of an int are needed."""
    if not any(isinstance(x, Scalar) for x in xs):
        return known(OPERATORS[name], *xs)
    weak = all(type_of(x)[1] for x in xs)
    if weak and name not in _BITWISE:
        xs = tuple(convert(x, INT, True) if type_of(x)[0] == BOOL else x for x in xs)
    integers = all(type_of(x)[0].kind in "biu" for x in xs)
    if weak and wraps and integers:
        xs = tuple((x + 2**63) % 2**64 - 2**63 if type(x) is int else x for x in xs)
    if name in ("divide", "floor_divide", "remainder") and weak:
        require(truth(xs[1]), ZeroDivisionError, "division by zero")
    if integers and name in _COMPARISONS and (answer := compared(name, *xs)) is not None:
        return answer if weak else np.bool_(answer)
    item, dtype = _unsigned_division(name, *xs) or elementwise(name, xs)
    result = scalar(item, dtype, weak)
    if dtype.kind in "iu" and isinstance(result, Scalar):
        _bound(name, xs, result, checks=weak and not wraps)
    elif weak and name == "power" and dtype == FLOAT:
        require_finite(result, xs, UnsupportedError, "a power is complex, or divides by zero")
    return result


def _unsigned_division(name: str, *xs: Any) -> tuple[Item, DType] | None:
    """Where no operand is negative, a division needs no correction for signs."""
    if name not in ("floor_divide", "remainder") or not isinstance(xs[1], Scalar):
        return None
    if not all(type_of(x)[0] == INT and bounds_of(x)[0] >= 0 for x in xs):
        return None
    unsigned = elementwise(name, [Array._of(item_of(x, INT)).astype("uint64") for x in xs])[0]
    return item_of(Array._of(unsigned), INT), INT


def known(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Python's own result. What it raises is raised if the run gets here."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except (ArithmeticError, ValueError, LookupError) as error:
        fail(type(error), str(error))


def _bound(name: str, xs: Sequence[Any], result: Scalar, checks: bool) -> None:
    """Notes what is known of an integer. If `checks`, it is an error that it has wrapped around."""
    if name.endswith("shift") and result.weak:
        require(operate("greater_equal", xs[1], 0), ValueError, "negative shift count")
    extremes, (least, most) = extremes_of(name, xs), result.bounds
    if extremes is None:
        return
    if extremes[0] < least or extremes[1] > most:
        if not checks:
            return
        require(_has_not_wrapped(name, xs, result), OverflowError, _TOO_LARGE)
    result.bounds = max(extremes[0], least), min(extremes[1], most)
    a, b = xs[0], xs[-1]
    if name == "add" and isinstance(b, Scalar):
        a, b = b, a
    if name in ("add", "subtract") and not isinstance(b, Scalar):
        root, offset, is_exact = anchor_of(a)
        result.anchor = Anchor(root, OPERATORS[name](offset, int(b)), is_exact)
    elif name == "remainder" and isinstance(b, Scalar):
        result.anchor = below(b)


def _has_not_wrapped(name: str, xs: Sequence[Any], result: Scalar) -> Any:
    a, b = xs[0], xs[-1]
    if name == "multiply" and not (isinstance(a, Scalar) and isinstance(b, Scalar)):
        x, factor = (a, b) if isinstance(a, Scalar) else (b, a)
        most = ANY_INT[1] // abs(factor)
        shifted = convert(convert(plus(x, most), INT), np.dtype("uint64"))
        return operate("less_equal", shifted, np.uint64(2 * most))
    if name == "multiply":
        product = operate("multiply", convert(a, FLOAT), convert(b, FLOAT))
        return operate("less", operate("absolute", product), 2.0**63)
    if name == "left_shift":
        return operate("equal", scalar(elementwise("right_shift", [result, b])[0], INT, True), a)
    if name == "floor_divide":
        return either(operate("not_equal", a, ANY_INT[0]), operate("not_equal", b, -1))
    if name not in ("add", "subtract"):
        return operate("not_equal", a, ANY_INT[0])
    if name == "add" and bounds_of(b)[0] < 0:
        a, b = b, a
    falls = operate("less" if name == "add" else "greater", result, a)
    is_negative = operate("less", b, 0)
    return negation(falls) if is_negative is False else operate("equal", falls, is_negative)


def require_finite(result: Any, xs: Sequence[Any], error: type[Exception], message: str) -> None:
    """As Python's floats do, raises instead of making a NaN or an infinity of finite numbers."""

    def is_finite(x: Any) -> Any:
        return operate("less", operate("absolute", x), math.inf)

    def examine(_: list[Item]) -> list[Item]:
        excused = functools.reduce(either, (negation(is_finite(x)) for x in xs))
        if excused is not True:
            excused = Scalar(item_of(excused, BOOL), BOOL, True)
            is_nan = operate("not_equal", result, result)
            require(either(excused, negation(is_nan)), error, message)
            require(excused, OverflowError, "a result is too large for a Python float")
        return []

    Tracer.switch(item_of(is_finite(result), BOOL), [examine, lambda _: []], list)


def truth(x: Any) -> Any:
    if not isinstance(x, Scalar):
        return bool(x)
    return convert(x if x.dtype == BOOL else operate("not_equal", x, 0), BOOL, True)


def negation(flag: Any) -> Any:
    if not isinstance(flag, Scalar):
        return not flag
    result = Scalar(Tracer.apply(_primitive("not"), [flag.item])[0], BOOL, True)
    result.opposite = flag
    return result


def both(a: Any, b: Any) -> Any:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return operate("bitwise_and", a, b)
    return (b and a) if isinstance(a, Scalar) else (a and b)


def either(a: Any, b: Any) -> Any:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return operate("bitwise_or", a, b)
    return (b or a) if isinstance(a, Scalar) else (a or b)


def common_type(types: Sequence[tuple[DType, bool]]) -> tuple[DType, bool]:
    """The one type for a variable that has each of these on some path."""
    strong = [dtype for dtype, weak in types if not weak]
    examples = [dtype.type(0).item() if strong else dtype for dtype, weak in types if weak]
    return np.result_type(*strong, *examples), not strong


def holding_type(xs: Sequence[Any], *others: tuple[DType, bool]) -> tuple[DType, bool]:
    """`common_type`, or a wider one if it cannot hold a constant, such as -1 beside a uint8."""
    dtype, weak = common_type([*map(type_of, xs), *others])
    least, most = range_of(dtype)
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 8
    if is_narrow and any(type(x) is int and not least <= x <= most for x in xs):
        return INT, weak
    return dtype, weak


def select(flag: Any, a: Any, b: Any) -> Any:
    if not isinstance(flag, Scalar) or is_same(a, b):
        return a if flag else b
    dtype, weak = holding_type([a, b])
    (low, high), (least, most) = bounds_of(a), bounds_of(b)
    bounds = (min(low, least), max(high, most)) if dtype.kind in "iu" else None
    chosen = Tracer.apply(Prim.select(), [flag.item, item_of(a, dtype), item_of(b, dtype)])
    return scalar(chosen[0], dtype, weak, bounds)


def extreme(a: Any, b: Any, *, greatest: bool) -> Any:
    """Python's `max` or `min`, which keep `a` on a tie and beside a NaN."""
    flag = operate("less", a, b) if greatest else operate("less", b, a)
    result = select(flag, b, a)
    if isinstance(flag, Scalar) and result is not a and result.dtype.kind in "iu":
        choose, pairs = max if greatest else min, zip(bounds_of(a), bounds_of(b), strict=True)
        result.bounds = tuple(map(choose, pairs))
    return result


def plus(a: Any, b: Any) -> Any:
    """This and the next two are for sizes and positions, which cannot overflow."""
    return b if is_same(a, 0) else a if is_same(b, 0) else operate("add", a, b, wraps=True)


def minus(a: Any, b: Any) -> Any:
    return a if is_same(b, 0) else operate("subtract", a, b, wraps=True)


def times(a: Any, b: Any) -> Any:
    if is_same(a, 0) or is_same(b, 1):
        return a
    return b if is_same(b, 0) or is_same(a, 1) else operate("multiply", a, b, wraps=True)


def integer(x: Any) -> Any:
    """`operator.index`."""
    if not isinstance(x, Scalar | int | np.integer) or type_of(x)[0].kind not in "biu":
        refuse("this where an integer is needed, nor does Python", "convert it with int()")
    if isinstance(x, Scalar) and x.bounds[1] > ANY_INT[1]:
        require_within(x, INT)
        x = narrowed(x, ANY_INT)
    return convert(x, INT, True) if isinstance(x, Scalar) else int(x)


def truncated(x: Any) -> Any:
    """`int(x)`."""
    if not isinstance(x, Scalar):
        return known(int, x)
    if x.dtype.kind in "biu":
        return integer(x)
    wide = convert(x, FLOAT)

    def examine(_: list[Item]) -> list[Item]:
        require(operate("equal", wide, wide), ValueError, "cannot convert float NaN to integer")
        require(Scalar(item_of(False, BOOL), BOOL, True), OverflowError, _TOO_LARGE)
        return []

    fits = operate("less", operate("absolute", wide), 2.0**63)
    Tracer.switch(fits.item, [examine, lambda _: []], list)
    return convert(x, INT, True)
