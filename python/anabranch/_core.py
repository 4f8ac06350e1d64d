"""Arrays, the promotion of their dtypes, and the primitives on them."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from anabranch._arrays import refuse_masked
from anabranch._dtypes import DType, common, is_inexact, kind
from anabranch._native import Item, Op, Prim, Tracer

if TYPE_CHECKING:
    from anabranch._indexing import Updates

Bounds = tuple[int, int]
_Leaf = TypeVar("_Leaf", bound="Leaf")
_NUMBERS = {int: "int64", float: "float64", complex: "complex128"}


class Leaf:
    """What the tracer follows: an array, a list or a variable."""

    __slots__ = ("_item", "_weak")

    _item: Item
    _weak: bool
    """Whether it came from Python numbers alone, and so takes the dtype of what it meets."""

    @classmethod
    def _of(cls: type[_Leaf], item: Item, weak: bool = False) -> _Leaf:
        leaf = object.__new__(cls)
        leaf._item, leaf._weak = item, weak
        return leaf


def _forward(name: str, swap: bool = False) -> Callable[..., "Array"]:
    """The method that is `anabranch.numpy`'s function of this name."""

    def method(self: "Array", *args: Any, **kwargs: Any) -> "Array":
        from anabranch import numpy

        result: Array = getattr(numpy, name)(*((*args, self) if swap else (self, *args)), **kwargs)
        return result

    method.__doc__ = f"`anabranch.numpy.{name}` of this array."
    return method


class Array(Leaf):
    """An immutable array, whose elements are at hand or computed by the program being traced."""

    __slots__ = ("_bounds",)
    __array_priority__ = 100

    _bounds: Bounds
    """The least and the greatest that traced Python ints can be. Unset if that is not known."""

    @property
    def dtype(self) -> DType:
        return np.dtype(str(self._item.layout[0]))

    @property
    def ndim(self) -> int:
        return len(self._item.layout[1])

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each axis: an int or, if it depends on the data, a traced scalar."""
        sizes = self._item.layout[1]
        if None not in sizes:
            return tuple(sizes)
        actual = apply(Prim.shape(), self, weak=True)
        return tuple(actual[axis] if size is None else size for axis, size in enumerate(sizes))

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def at(self) -> "Updates":
        """Functional updates, as in `x.at[i].set(y)`. Compiled code makes them in place."""
        from anabranch._indexing import Updates

        return Updates(self)

    def astype(self, dtype: Any) -> "Array":
        dtype = np.dtype(dtype)
        return apply(Prim.cast(dtype.name), self) if self._weak or self.dtype != dtype else self

    def reshape(self, *shape: Any) -> "Array":
        return apply(
            Prim.reshape(),
            self,
            shape_operand(shape[0] if len(shape) == 1 else shape),
            weak=self._weak,
        )

    def transpose(self, *axes: Any) -> "Array":
        return _forward("transpose")(self, (axes[0] if len(axes) == 1 else axes) or None)

    def item(self) -> Any:
        return self._elements().item()

    def tolist(self) -> Any:
        return self._elements().tolist()

    def _elements(self) -> Any:
        if self._item.is_differentiated:
            raise TypeError(
                "converting a value that is being differentiated would lose its derivative; use"
                " anabranch.numpy on it, or pass it through anabranch.stop_gradient first"
            )
        return self._known("use anabranch.numpy on it, or return it from the jit function")

    def _known(self, advice: str) -> Any:
        if not self._item.is_known:
            raise TypeError(
                f"a traced {self._item.type} has no value until the program runs; {advice}"
            )
        return self._item.numpy()

    def __bool__(self) -> bool:
        advice = (
            "instead of `if` write anabranch.cond(pred, if_true, if_false), instead of `while`"
            " anabranch.while_loop(cond, body, init), and instead of `and`, `or`, `not` & | ~"
        )
        return bool(self._known(advice))

    def __index__(self) -> int:
        advice = "instead of `for i in range(n)` write anabranch.fori_loop(0, n, body, init)"
        return int(self._known(advice).__index__())

    def __int__(self) -> int:
        return int(self._known("use .astype(int)"))

    def __float__(self) -> float:
        return float(self._elements())

    def __complex__(self) -> complex:
        return complex(self._elements())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._elements(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._elements().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> Any:
        return _unpickled, (self._elements(), self._weak)

    def __deepcopy__(self, memo: Any) -> "Array":
        return self

    def __len__(self) -> int:
        if self.ndim == 0 or not isinstance(self.shape[0], int):
            raise TypeError(f"a {self._item.type} has no fixed length; use .shape")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return iter([self[row] for row in range(len(self))])

    def __getitem__(self, index: Any) -> "Array":
        from anabranch._indexing import read

        return read(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError("arrays are immutable; instead of x[i] = y write x = x.at[i].set(y)")

    def __repr__(self) -> str:
        if not self._item.is_known:
            return f"Traced({self._item.type})"
        elements = np.array2string(self._item.numpy(), separator=", ", prefix="Array(")
        return f"Array({elements}, dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(self._item.numpy(), spec) if self._item.is_known else repr(self)

    def __str__(self) -> str:
        return format(self)

    def __pos__(self) -> "Array":
        return self

    __add__, __radd__ = _forward("add"), _forward("add", True)
    __sub__, __rsub__ = _forward("subtract"), _forward("subtract", True)
    __mul__, __rmul__ = _forward("multiply"), _forward("multiply", True)
    __truediv__, __rtruediv__ = _forward("divide"), _forward("divide", True)
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _forward("floor_divide", True)
    __mod__, __rmod__ = _forward("mod"), _forward("mod", True)
    __divmod__, __rdivmod__ = _forward("divmod"), _forward("divmod", True)
    __pow__, __rpow__ = _forward("power"), _forward("power", True)
    __matmul__, __rmatmul__ = _forward("matmul"), _forward("matmul", True)
    __and__, __rand__ = _forward("bitwise_and"), _forward("bitwise_and", True)
    __or__, __ror__ = _forward("bitwise_or"), _forward("bitwise_or", True)
    __xor__, __rxor__ = _forward("bitwise_xor"), _forward("bitwise_xor", True)
    __lshift__, __rlshift__ = _forward("left_shift"), _forward("left_shift", True)
    __rshift__, __rrshift__ = _forward("right_shift"), _forward("right_shift", True)
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __neg__, __abs__, __invert__ = _forward("negative"), _forward("abs"), _forward("invert")
    __hash__ = None  # type: ignore[assignment]
    T, real, imag = (
        property(_forward("transpose")),
        property(_forward("real")),
        property(_forward("imag")),
    )
    mT = property(_forward("matrix_transpose"))
    sum, prod, mean, var, std = map(_forward, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin = map(_forward, ("max", "min", "argmax", "argmin"))
    any, all, cumsum, cumprod = map(_forward, ("any", "all", "cumsum", "cumprod"))
    dot, clip, conj, round, take = map(_forward, ("dot", "clip", "conj", "round", "take"))
    sort, argsort, nonzero, repeat = map(_forward, ("sort", "argsort", "nonzero", "repeat"))
    trace, diagonal, copy = map(_forward, ("trace", "diagonal", "copy"))
    ravel, flatten, squeeze, swapaxes = map(_forward, ("ravel", "ravel", "squeeze", "swapaxes"))


def asarray(x: Any, dtype: Any = None) -> Array:
    """An array of `x`: a number, any kind of array, or nested sequences of those."""
    if isinstance(x, Array):
        if dtype is None:
            return x
        _require_fit(x, np.dtype(dtype))
        return x.astype(dtype)
    if isinstance(x, list | tuple) and _holds_array(x):
        from anabranch.numpy import stack

        return stack([asarray(part, dtype) for part in x])
    if dtype is not None:
        refuse_masked(x)
        x = np.asarray(x, dtype)
    return from_host(x, borrow=False)


def _unpickled(elements: Any, weak: bool) -> Array:
    return Array._of(asarray(elements)._item, weak)


def from_host(x: Any, borrow: bool) -> Array:
    """If `borrow` is set, the array must be dropped before `x` changes."""
    if type(x) in _NUMBERS:
        return Array._of(Item(x, _NUMBERS[type(x)], False), True)
    given = x
    if type(x) is not np.ndarray:
        if not isinstance(x, np.generic):
            refuse_masked(x)
        is_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
        given = np.from_dlpack(x) if is_dlpack else np.asarray(x)
    if (name := _name(given.dtype)) is None:
        raise TypeError(f"expected an array or a number, got {type(x).__name__}: {x!r:.60}")
    return Array._of(Item(given, name, borrow))


@functools.cache
def _name(dtype: DType) -> str | None:
    return dtype.name if kind(dtype) in "biufc" else None


def _holds_array(x: Any) -> bool:
    return isinstance(x, Array) or (isinstance(x, list | tuple) and any(map(_holds_array, x)))


def apply(op: Op, *args: Any, weak: bool = False) -> Array:
    """The first result of a primitive, or of a function of the op library."""
    items = [(arg if isinstance(arg, Leaf) else asarray(arg))._item for arg in args]
    return Array._of(Tracer.apply(op, items)[0], weak)


def apply_all(op: Op, *args: Any) -> list[Array]:
    return [Array._of(result) for result in Tracer.apply(op, [asarray(x)._item for x in args])]


def elementwise(name: str, *args: Any, weak: bool = False) -> Array:
    """A unary or binary primitive, or a comparison."""
    return apply(Prim.elementwise(name), *args, weak=weak)


def require(holds: Any, message: str, *data: Any) -> None:
    """`anabranch.check`, which costs nothing if `holds` is Python's True."""
    from anabranch._control import check

    if holds is not True:
        check(holds, message, *data)


def bounds(x: Array) -> Bounds | None:
    """The least and the greatest that `x` can be, if it is of Python ints and that is known."""
    if not x._weak or kind(x.dtype) != "i":
        return None
    if not x._item.is_known:
        return getattr(x, "_bounds", None)
    elements = x._item.numpy()
    return (int(elements.min()), int(elements.max())) if elements.size else (0, 0)


def bounded(x: Array, extremes: Sequence[int]) -> Array:
    """`x`, which lies among `extremes`. Knowing that spares it a check when it meets an array."""
    if -(2**63) <= min(extremes) <= max(extremes) < 2**63:
        x._bounds = min(extremes), max(extremes)
    return x


def surely_fits(x: Array, dtype: DType) -> bool:
    """False if `x` is made of Python ints that `dtype`, an integer one, may not hold."""
    if not x._weak or kind(x.dtype) != "i" or kind(dtype) not in "iu" or x.dtype == dtype:
        return True
    known, limits = bounds(x), np.iinfo(dtype)
    return known is not None and limits.min <= known[0] and known[1] <= limits.max


def _require_fit(x: Array, dtype: DType) -> None:
    """As in NumPy, a Python int never wraps around to fit a dtype."""
    if surely_fits(x, dtype):
        return
    message = f"a Python integer is out of bounds for {dtype}:"
    if x._item.is_known:
        raise OverflowError(f"{message} {x}")
    require(fits(x, dtype), message, x)


def fits(x: Array, dtype: DType) -> Array:
    """Whether an integer dtype holds each element of `x`, which is int64."""
    limits = np.iinfo(dtype)
    return (x >= limits.min) & (x <= min(limits.max, 2**63 - 1))


def result_type(*values: Any) -> DType:
    """NumPy's promotion, except that an integer does not widen a float, as in JAX."""
    arrays = [asarray(value) for value in values]
    return common([x.dtype for x in arrays if not x._weak], [x.dtype for x in arrays if x._weak])


def promote(*values: Any, inexact: bool = False) -> list[Array]:
    """The values in their common dtype, which is a float or complex one if `inexact` is set."""
    arrays = [asarray(value) for value in values]
    first = arrays[0].dtype
    dtype = first if all(x.dtype == first for x in arrays) else result_type(*arrays)
    if inexact and not is_inexact(dtype):
        dtype = np.dtype(np.float64)
    weak = all(x._weak for x in arrays)

    def converted(x: Array) -> Array:
        if x.dtype != dtype:
            return Array._of(asarray(x, dtype)._item, weak)
        return x if x._weak == weak else Array._of(x._item, weak)

    return [converted(x) for x in arrays]


def product(sizes: Sequence[Any]) -> Any:
    return functools.reduce(lambda a, b: a * b, sizes, 1)


def shape_tuple(shape: Any) -> tuple[Any, ...]:
    """Ints where they are known, and otherwise traced scalars."""
    is_sequence = isinstance(shape, Sequence) or getattr(shape, "ndim", 0) > 0
    return tuple(map(static_if_known, shape if is_sequence else (shape,)))


def static_if_known(n: Any) -> Any:
    """A count, a size or a position, in a form whose arithmetic does not wrap around."""
    return wide_integers(n) if isinstance(n, Array) and not n._item.is_known else operator.index(n)


def wide_integers(x: Any) -> Array:
    """Counts or positions as int64."""
    array = asarray(x, np.int64 if isinstance(x, list | tuple) and not x else None)
    if kind(array.dtype) not in "biu":
        raise TypeError(f"expected integers, got a {array._item.type}")
    return array if array.dtype == np.int64 else array.astype(np.int64)


def shape_operand(shape: Any) -> Array:
    sizes = shape_tuple(shape)
    if all(isinstance(size, int) for size in sizes):
        return asarray(sizes, np.int64)
    return apply(Prim.concat(0), *(asarray(size, np.int64).reshape(1) for size in sizes))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for an array of {rank} dimensions")
    return operator.index(axis) % rank


def normalize_axes(axes: Any, rank: int) -> list[int]:
    """None stands for all of them."""
    if axes is None:
        return list(range(rank))
    chosen = [normalize_axis(axis, rank) for axis in shape_tuple(axes)]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"an axis is repeated in {axes}")
    return chosen
