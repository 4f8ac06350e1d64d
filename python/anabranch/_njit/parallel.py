"""Puts a `prange` loop in the form whose trips the engine runs side by side.

In that form each trip sets one element of an array, once, and floats are not added up. So however
often and wherever the body uses `out[i]`, it works on a variable, which is stored as the trip ends.
And each trip's share of `total += ...` goes into an array, which is summed afterwards.
"""

import ast
from collections import Counter
from collections.abc import Callable
from typing import Any

from anabranch import numpy as anp
from anabranch._core import Array, apply
from anabranch._native import Prim
from anabranch._njit import arrays, flow, heap, indexing, numbers
from anabranch._njit.bounds import is_below
from anabranch._njit.frames import Frame, cell_of
from anabranch._njit.iteration import Range
from anabranch._njit.run import Cell, run
from anabranch._njit.values import (
    FLOAT,
    Buffer,
    Layout,
    Scalar,
    View,
    is_number,
    scalar,
    type_of,
)

CHUNK = 2**16
"""So many trips' shares are held at a time."""

Trip = Callable[[Scalar], None]
Loop = Callable[[Range, Callable[[Scalar, Trip], None]], None]
"""Makes the trips of a range, each through a function that is given the index and the body."""


class ParallelRange(Range):
    """What `prange` gives."""


def _value(frame: Frame, name: str) -> Any:
    return run.state.get(frame.cells[name]) if name in frame.cells else None


def _outputs(node: ast.For, frame: Frame, trips: Range) -> list[View]:
    """The vectors to whose element `i` the body assigns, where that is sure to exist."""
    views = {
        view.cell: view
        for it in ast.walk(node)
        if isinstance(it, ast.Subscript) and isinstance(it.ctx, ast.Store)
        if isinstance(it.value, ast.Name) and ast.unparse(it.slice) == ast.unparse(node.target)
        if isinstance(view := _value(frame, it.value.id), View)
    }
    last = numbers.minus(trips.stop, 1)
    return [
        view
        for view in views.values()
        if view.ndim == 1 and view.layout == Layout.WHOLE and not heap.may_be_shared(view.cell)
        if is_below(-1, trips.start) and is_below(last, view.shape[0])
    ]


def _totals(node: ast.For, frame: Frame) -> list[Cell]:
    """The floats that the body adds to, and does not otherwise mention."""
    mentions = Counter(it.id for it in ast.walk(node) if isinstance(it, ast.Name))
    additions = Counter(
        it.target.id
        for it in ast.walk(node)
        if isinstance(it, ast.AugAssign) and isinstance(it.op, ast.Add | ast.Sub)
        if isinstance(it.target, ast.Name)
    )
    names = [
        it for it in additions if additions[it] == mentions[it] and not frame.code.is_captured(it)
    ]
    return [frame.cells[it] for it in names if _is_float(_value(frame, it))]


def _is_float(x: Any) -> bool:
    return is_number(x) and type_of(x)[0] == FLOAT


def traced(node: ast.For, frame: Frame, trips: Range, loop: Loop) -> bool:
    """Traces the loop in that form, if it has one, and says whether it did."""
    key, state, positions = (run.path, node, "serial"), dict(run.state), dict(run.positions)
    leaves_early = any(isinstance(it, ast.Return) for it in ast.walk(node))
    if key in run.conversion.hints or leaves_early or trips.step != 1 or node.orelse:
        return False
    outputs, totals = _outputs(node, frame, trips), _totals(node, frame)
    try:
        if totals:
            _in_chunks(
                node, trips, loop, outputs, totals, frame.named(frame.code.unused_in_loop(node))
            )
        elif outputs:
            loop(trips, _on_elements(outputs))
    except heap.Misused:
        run.conversion.hints[key], run.state, run.positions = None, state, positions
        return False
    return bool(totals or outputs)


def _on_elements(outputs: list[View]) -> Callable[[Scalar, Trip], None]:
    before = [heap.read(view.cell).flat for view in outputs]

    def trip(index: Scalar, body: Trip) -> None:
        buffers, elements = [run.state[view.cell] for view in outputs], []
        for view, flat in zip(outputs, before, strict=True):
            first = scalar(apply(Prim.gather(0), flat, index.array)._item, view.dtype, False)
            elements.append(cell_of((view.cell.key, "element"), first))
            run.state[view.cell] = heap.Lent(index, elements[-1])
        body(index)
        for view, buffer, element in zip(outputs, buffers, elements, strict=True):
            run.state[view.cell] = buffer
            indexing.write(view, (index,), run.state[element])

    return trip


def _in_chunks(
    node: ast.For,
    trips: Range,
    loop: Loop,
    outputs: list[View],
    totals: list[Cell],
    unused: set[Cell],
) -> None:
    on_elements = _on_elements(outputs)

    def chunk(first: Scalar) -> None:
        stop = numbers.extreme(numbers.plus(first, CHUNK), trips.stop, greatest=False)
        shares = [arrays.filled([numbers.minus(stop, first)], anp.zeros(())) for _ in totals]
        so_far, are_weak = [run.state[it] for it in totals], [True] * len(totals)

        def trip(index: Scalar, body: Trip) -> None:
            run.state.update(dict.fromkeys(totals, 0.0))
            on_elements(index, body)
            for k, (total, view) in enumerate(zip(totals, shares, strict=True)):
                share, run.state[total] = run.state[total], 0.0
                if not _is_float(share):
                    raise heap.Misused
                are_weak[k], place = type_of(share)[1], numbers.minus(index, first).array
                term = Array._of(numbers.item_of(share, FLOAT))
                flat = apply(Prim.scatter("set", 0), heap.read(view.cell).flat, place, term)
                heap.write(view.cell, Buffer(flat))

        loop(Range(first, stop, 1), trip)
        for total, before, view, is_weak in zip(totals, so_far, shares, are_weak, strict=True):
            added = scalar(anp.sum(arrays.read(view))._item, FLOAT, is_weak)
            run.state[total] = numbers.operate("add", before, added)

    goes_on = cell_of((node, "chunks"), True)
    flow.loop((node, "chunks"), goes_on, chunk, (trips.start, trips.stop, CHUNK), totals, unused)
