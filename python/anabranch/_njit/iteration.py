"""What a `for` loops over: a length, and a way to make the element at each position."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from anabranch._njit import arrays, calls, flow, hashing, heap, indexing, lists, numbers
from anabranch._njit.bounds import anchor_of, below, narrowed
from anabranch._njit.numbers import minus, operate, plus, times
from anabranch._njit.run import refuse, require
from anabranch._njit.tables import Dict, Set
from anabranch._njit.values import (
    COUNTED,
    SIZES,
    Anchor,
    ListRef,
    Scalar,
    View,
    bounds_of,
    is_number,
    kind_name,
    type_of,
)


@dataclass(frozen=True, eq=False)
class Iteration:
    length: Callable[[], Any]
    at: Callable[[Any], Any]
    may_grow: bool = False
    """Whether the length must be read again before each trip."""
    is_mixed: bool = False
    """Whether the elements may differ in type, so that each needs its own code."""

    is_local = True


@dataclass(frozen=True, eq=False)
class Range:
    start: Any
    stop: Any
    step: Any

    is_local = True

    @classmethod
    def of(cls, *args: Any) -> "Range":
        start, stop, step = (*[0][len(args) - 1 :], *map(numbers.integer, args), 1)[:3]
        require(operate("not_equal", step, 0), ValueError, "range() arg 3 must not be zero")
        return cls(start, stop, step)

    def length(self) -> Any:
        return indexing.count(self.start, self.stop, self.step)

    def at(self, k: Any) -> Any:
        return self.member(plus(self.start, times(k, self.step)))

    def member(self, index: Any) -> Any:
        """`index`, with what follows from its being in this range."""
        (low, high), (least, most) = bounds_of(self.start), bounds_of(self.stop)
        slowest, fastest = bounds_of(self.step)
        if slowest >= 0:
            anchor = below(self.stop) if isinstance(self.stop, Scalar) else None
            is_count = high <= COUNTED and fastest == 1
            return narrowed(index, (low, min(most - 1, COUNTED) if is_count else most - 1), anchor)
        if fastest <= 0 and isinstance(self.start, Scalar):
            root, offset, _ = anchor_of(self.start)
            return narrowed(index, (least + 1, high), Anchor(root, offset, False))
        return narrowed(index, (min(low, least + 1), high if fastest <= 0 else max(high, most)))


def over(x: Any) -> Iteration:
    if isinstance(x, Iteration):
        return x
    if isinstance(x, Range):
        return Iteration(x.length, x.at)
    if isinstance(x, View) and x.ndim:
        return Iteration(lambda: x.shape[0], lambda k: indexing.read(x, (k,)))
    if isinstance(x, ListRef):
        is_mixed = _holds_objects(x)
        return Iteration(lambda: lists.length(x), lambda k: element(x, k), True, is_mixed)
    if isinstance(x, Set):
        refuse("looping over a set, whose order would not be CPython's", "loop over sorted() of it")
    if isinstance(x, Dict):
        return over(calls.call(hashing.keys, x))
    if isinstance(x, tuple | str):
        return Iteration(lambda: len(x), lambda k: member(tuple(x), k), is_mixed=True)
    refuse(f"looping over {kind_name(x)}", "loop over a range, an array, a list or a tuple")


def _holds_objects(ref: ListRef) -> bool:
    """Whether it is a short list of known length with more in it than numbers."""
    content = heap.read(ref.cell)
    if isinstance(content, lists.Grown) or len(content) > lists.MAX_UNROLLED:
        return False
    return not all(map(is_number, lists.columns(content)))


def element(ref: ListRef, index: Any) -> Any:
    return member(heap.read(ref.cell), index) if _holds_objects(ref) else lists.get(ref, index)


def member(values: tuple[Any, ...], index: Any) -> Any:
    place = indexing.position(index, len(values))
    if not isinstance(place, Scalar):
        return values[place]
    if all(map(is_number, values)) and len(set(map(type_of, values))) == 1:
        return lists.get(lists.new(values), place)

    def among(start: int, stop: int) -> Any:
        middle = (start + stop) // 2
        if middle == start:
            return values[start] if values else None
        is_early = operate("less", place, middle)
        return flow.choose(is_early, lambda: among(start, middle), lambda: among(middle, stop))

    return among(0, len(values))


def length(x: Any) -> Any:
    if isinstance(x, Iteration):
        refuse("len() of an iterator, nor does Python", "make it a list first")
    return lists.get(x.size, 0) if isinstance(x, Dict) else over(x).length()


def in_any_order(x: Any) -> Any:
    """What may be looped over where the order does not show."""
    return calls.call(hashing.keys, x) if isinstance(x, Dict) else x


def enumerated(iterable: Any, start: Any = 0) -> Iteration:
    inner, start = over(iterable), numbers.integer(start)
    return Iteration(
        inner.length, lambda k: (plus(k, start), inner.at(k)), inner.may_grow, inner.is_mixed
    )


def zipped(first: Any, *others: Any, strict: bool = False) -> Iteration:
    parts = [over(it) for it in (first, *others)]
    for part in parts[1:] if strict else ():
        is_equal = operate("equal", part.length(), parts[0].length())
        require(is_equal, ValueError, "the arguments of zip() differ in length")

    def length() -> Any:
        sizes = (part.length() for part in parts)
        return reduce(lambda a, b: numbers.extreme(a, b, greatest=False), sizes)

    return Iteration(
        length,
        lambda k: tuple(part.at(k) for part in parts),
        any(part.may_grow for part in parts),
        any(part.is_mixed for part in parts),
    )


def backwards(sequence: Any) -> Iteration:
    inner = over(sequence)
    size = inner.length()
    last = minus(size, 1)
    return Iteration(
        lambda: size, lambda k: inner.at(narrowed(minus(last, k), SIZES)), is_mixed=inner.is_mixed
    )


def positions(*shape: Any) -> Iteration:
    """`np.ndindex`."""
    sizes = [numbers.integer(it) for it in (shape[0] if isinstance(shape[0], tuple) else shape)]

    def at(k: Any) -> tuple[Any, ...]:
        index = []
        for size in reversed(sizes[1:]):
            index.append(narrowed(operate("remainder", k, size), SIZES))
            k = narrowed(operate("floor_divide", k, size), SIZES)
        return (k, *reversed(index))

    return Iteration(lambda: arrays.size_of(sizes), at)


def elements(view: View) -> Iteration:
    """`view.flat`."""
    indices = positions(view.shape)
    return Iteration(indices.length, lambda k: indexing.read(view, indices.at(k)))


def indexed(view: View) -> Iteration:
    """`np.ndenumerate`."""
    return zipped(positions(view.shape), elements(view))


def unpacked(value: Any, count: int) -> list[Any]:
    inner = over(value)
    message = f"expected {count} values to unpack, got"
    require(operate("equal", inner.length(), count), ValueError, message, inner.length())
    return [inner.at(k) for k in range(count)]


def known(value: Any) -> list[Any]:
    """The elements of something whose length does not depend on the run."""
    inner = over(value)
    if isinstance(size := inner.length(), Scalar):
        refuse("this on a sequence whose length the run decides", "name each element, or loop")
    return [inner.at(k) for k in range(size)]
