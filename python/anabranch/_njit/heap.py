"""The contents of arrays and lists, with the sharing that only the run decides.

After `if c: a = b`, the variable `a` has a cell of its own, linked to that of `b` by a flag. A
write to either marks the other as out of date, and it catches up when it is next read. Where the
other is never read again, as is usual, the flags and the catching up are dead code.
"""

from dataclasses import dataclass
from typing import Any

from anabranch._njit import flow
from anabranch._njit.run import Cell, Link, run
from anabranch._njit.values import Buffer


class Misused(Exception):
    """The body of a `prange` loop does more than its independent form allows."""


@dataclass(frozen=True, eq=False)
class Lent:
    """In place of a vector's buffer, while only its element at `index` may be used."""

    index: Any
    element: Cell


def may_be_shared(cell: Cell) -> bool:
    return any(are_same(cell, other) is not False for other in cell.links)


def new(content: Any) -> Cell:
    cell = Cell(run.site(isinstance(content, Buffer)), is_object=True)
    run.state[cell] = content
    return cell


def link(a: Cell, b: Cell, is_same: Any) -> None:
    flag = Cell(("same", a.key, b.key))
    a.links[b] = Link(flag, Cell(("newer", a.key, b.key)))
    b.links[a] = Link(flag, Cell(("newer", b.key, a.key)))
    run.state.update({flag: is_same, a.links[b].is_newer: False, b.links[a].is_newer: False})


def are_same(a: Cell, b: Cell) -> Any:
    return a is b or (b in a.links and run.state.get(a.links[b].is_same, False))


def is_behind(cell: Cell, other: Cell) -> Any:
    return other in cell.links and run.state.get(cell.links[other].is_newer, False)


def read(cell: Cell) -> Any:
    if isinstance(run.state[cell], Lent):
        raise Misused
    for other in list(cell.links):
        if (flag := is_behind(cell, other)) is not False:
            run.state[cell.links[other].is_newer] = False
            run.state[cell] = flow.pick(flag, run.state[other], run.state[cell])
    return run.state[cell]


def write(cell: Cell, content: Any) -> None:
    """The cell has just been read."""
    run.state[cell] = content
    for other in list(cell.links):
        if (flag := are_same(cell, other)) is False:
            continue
        # Two newer contents would have no order, so an earlier one is passed on first.
        rivals = (it for it in other.links if it is not cell and are_same(it, cell) is not False)
        if any(is_behind(other, it) is not False for it in rivals):
            read(other)
        run.state[other.links[cell].is_newer] = flag
