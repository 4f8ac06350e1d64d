"""What the values of a cell have in common, where paths meet.

A form says which parts are the same on all paths, and gives the others one type. Those are its
*leaves*, which pass through the branch or the loop. For `(0, x)` and `(i, x)` it is a tuple of an
int64 and the constant `x`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from anabranch import numpy as anp
from anabranch._core import Array, Bounds
from anabranch._dtypes import DType
from anabranch._native import Item
from anabranch._njit import heap, lists, numbers
from anabranch._njit.run import Cell, State, run
from anabranch._njit.values import (
    ANY_INT,
    BOOL,
    COUNTED,
    UNBOUND,
    Buffer,
    Clash,
    Layout,
    ListRef,
    Maybe,
    Scalar,
    View,
    bounds_of,
    is_number,
    is_same,
    kind_name,
    range_of,
    scalar,
)

VOID = object()
"""What a path gives for a value that it will not use."""

Sample = tuple[Any, State]
Cells = list[Cell | None]
"""The cell of each `Object` in some forms, in order."""


class Form:
    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        raise NotImplementedError

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Constant(Form):
    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return False
        return is_same(self.value, other.value) or type(self.value) is type(other.value) is Clash

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        return []

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        return self.value


@dataclass(frozen=True)
class Number(Form):
    dtype: DType
    weak: bool
    bounds: Bounds

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        return [numbers.item_of(0 if value is VOID else value, self.dtype)]

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        return scalar(next(leaves), self.dtype, self.weak, self.bounds)


@dataclass(frozen=True)
class Flat(Form):
    dtype: DType
    size: int | None

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        return [(anp.zeros(self.size or 0, self.dtype) if value is VOID else value)._item]

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        return Array._of(next(leaves))


@dataclass(frozen=True)
class Growing(Form):
    element: Any

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        return list(lists.grown(() if value is VOID else value, self.element).columns)

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        return lists.Grown(self.element, tuple(next(leaves) for _ in lists.columns(self.element)))


@dataclass(frozen=True)
class Record(Form):
    """A tuple, a view, a list or a buffer."""

    tag: Any
    parts: tuple[Form, ...]

    def paired(self, value: Any) -> Iterator[tuple[Form, Any]]:
        values = [VOID] * len(self.parts) if value is VOID else _split(value)[1]
        return zip(self.parts, values, strict=True)

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        return [leaf for part, it in self.paired(value) for leaf in part.leaves(it, cells)]

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        (kind, *details), parts = self.tag, [part.build(leaves, cells) for part in self.parts]
        if kind is View:
            (dtype, rank), (cell, offset, layout, *sizes) = details, parts
            return View(cell, dtype, tuple(sizes[:rank]), tuple(sizes[rank:]), offset, layout)
        return tuple(parts) if kind is tuple else kind(*parts)


def _split(value: Any) -> tuple[Any, Sequence[Any]]:
    if isinstance(value, View):
        parts = value.cell, value.offset, value.layout, *value.shape, *value.strides
        return (View, value.dtype, value.ndim), parts
    if isinstance(value, ListRef):
        return (ListRef,), [value.cell]
    if isinstance(value, Buffer):
        return (Buffer,), value[:2]
    return ((type(value), len(value)), value) if isinstance(value, tuple) else (None, ())


@dataclass(frozen=True)
class Object(Form):
    """An array's or a list's cell, which is not the same on all paths."""

    content: Form

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        leaves = self.content.leaves(VOID if value is VOID else heap.read(value), cells)
        cells.append(None if value is VOID else value)
        return leaves

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        content, cell = self.content.build(leaves, cells), Cell(None, is_object=True)
        run.state[cell] = content
        cells.append(cell)
        return cell


@dataclass(frozen=True)
class Partial(Form):
    """A value that some paths have, where the rest have `other`."""

    other: Any
    form: Form

    def leaves(self, value: Any, cells: Cells) -> list[Item]:
        inner, is_present = _unwrapped(value, self.other)
        return [numbers.item_of(is_present, BOOL), *self.form.leaves(inner, cells)]

    def build(self, leaves: Iterator[Item], cells: Cells) -> Any:
        is_present = scalar(next(leaves), BOOL, True)
        return Maybe(self.form.build(leaves, cells), is_present, self.other)


def _unwrapped(value: Any, other: Any) -> tuple[Any, Any]:
    if isinstance(value, Maybe) and value.other is other:
        return value.value, value.is_present
    return (VOID, False) if value is other or value is VOID else (value, True)


@dataclass(frozen=True)
class Meeting:
    """Finds forms, for a branch or a loop that began after the cell with the serial `start`."""

    start: int
    is_loop: bool

    def form(self, samples: Sequence[Sample], hint: Form | None, is_everywhere: bool) -> Form:
        """A traced value that is the same everywhere must be from outside, and is a constant."""
        values, first = [value for value, _ in samples], samples[0][0]
        if isinstance(hint, Constant):
            hint = None
        is_constant = hint is None and all(is_same(first, it) for it in values)
        if is_constant and (is_everywhere or self._is_outer(first)):
            return Constant(first)
        for other in (UNBOUND, None):
            pairs = [(_unwrapped(value, other), state) for value, state in samples]
            is_hinted = isinstance(hint, Partial) and hint.other is other
            if is_hinted or any(is_present is not True for (_, is_present), _ in pairs):
                present = [(value, state) for (value, _), state in pairs if value is not VOID]
                inner = hint.form if isinstance(hint, Partial) and is_hinted else hint
                if not present:
                    return Constant(other)
                return Partial(other, self.form(present, inner, False))
        if all(isinstance(it, Layout) for it in values):
            return Constant(min(values))
        if all(map(is_number, values)):
            return self._number(values, hint)
        if all(isinstance(it, Array) for it in values):
            sizes = {it._item.layout[1][0] for it in values}
            return Flat(first.dtype, sizes.pop() if len(sizes) == 1 else None)
        if all(isinstance(it, Cell) for it in values):
            contents = [(state[cell], state) for cell, state in samples]
            if any(isinstance(content, heap.Lent) for content, _ in contents):
                raise heap.Misused
            inner = hint.content if isinstance(hint, Object) else None
            content = self.content(contents, inner, False)
            return content if is_clash(content) else Object(content)
        return self._record(samples, hint, is_everywhere)

    def content(self, samples: Sequence[Sample], hint: Form | None, is_everywhere: bool) -> Form:
        """The form of what an array's or a list's cell holds."""
        values = [value for value, _ in samples]
        lengths = {len(it) if type(it) is tuple else None for it in values}
        is_fixed = None not in lengths and len(lengths) == 1 and not isinstance(hint, Growing)
        if is_fixed or isinstance(values[0], Buffer):
            return self.form(samples, hint, is_everywhere)
        if (
            is_everywhere
            and not isinstance(hint, Growing)
            and all(it is values[0] for it in values)
        ):
            return Constant(values[0])
        hinted = [hint.element] if isinstance(hint, Growing) else []
        return Growing(lists.common_element(values, *hinted))

    def _is_outer(self, value: Any) -> bool:
        if isinstance(value, Cell):
            return value.serial < self.start
        if isinstance(value, tuple):
            return all(map(self._is_outer, value))
        traced = Scalar | Array | View | ListRef | Maybe | lists.Grown
        return not isinstance(value, traced) and not getattr(value, "is_local", False)

    def _number(self, values: Sequence[Any], hint: Form | None) -> Number:
        hinted = [hint] if isinstance(hint, Number) else []
        dtype, weak = numbers.holding_type(values, *((it.dtype, it.weak) for it in hinted))
        if dtype.kind not in "iu":
            return Number(dtype, weak, range_of(dtype))
        ends = [
            end for it in (*map(bounds_of, values), *(it.bounds for it in hinted)) for end in it
        ]
        (low, high), (least, most) = (min(ends), max(ends)), range_of(dtype)
        if self.is_loop:
            low = next((it for it in (0, -COUNTED) if it <= low), ANY_INT[0])
            high = COUNTED if high <= COUNTED else most
        return Number(dtype, weak, (max(low, least), min(high, most)))

    def _record(self, samples: Sequence[Sample], hint: Form | None, is_everywhere: bool) -> Form:
        splits = [(*_split(value), state) for value, state in samples]
        tag, first, _ = splits[0]
        if tag is None or any(it != tag for it, _, _ in splits):
            clashes = [value for value, _ in samples if isinstance(value, Clash)]
            kinds = " and ".join(dict.fromkeys(kind_name(value) for value, _ in samples))
            return Constant(clashes[0] if clashes else Clash(kinds))
        hints = hint.parts if isinstance(hint, Record) and hint.tag == tag else [None] * len(first)
        parts = tuple(
            self.form([(parts[i], state) for _, parts, state in splits], inner, is_everywhere)
            for i, inner in enumerate(hints)
        )
        return next(filter(is_clash, parts), Record(tag, parts))


def find_cells(form: Form, value: Any, state: State, cells: Cells) -> None:
    """Adds to `cells` what `form.leaves` would, and traces nothing."""
    if isinstance(form, Object):
        find_cells(form.content, VOID if value is VOID else state[value], state, cells)
        cells.append(None if value is VOID else value)
    elif isinstance(form, Partial):
        find_cells(form.form, _unwrapped(value, form.other)[0], state, cells)
    elif isinstance(form, Record):
        for part, it in form.paired(value):
            find_cells(part, it, state, cells)


def is_clash(form: Form) -> bool:
    return isinstance(form, Constant) and isinstance(form.value, Clash)
