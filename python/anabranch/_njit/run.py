"""The conversion that is in progress on this thread, and the ways in which it fails."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from anabranch._control import check
from anabranch._native import Item, Tracer


class UnsupportedError(TypeError):
    """The function does something that `njit` cannot do as CPython does."""


class DeadEnd(Exception):
    """The code that was just traced always fails, so nothing after it is reached."""


class Cell:
    """A place that changes: a variable, a flag, or the content of an array or a list."""

    __slots__ = ("is_object", "key", "links", "serial")

    _serials = itertools.count()

    def __init__(self, name: Any, *, is_object: bool = False) -> None:
        self.is_object = is_object
        self.key = run.path, name
        """The same when the code that makes it is traced again."""
        self.serial = next(self._serials)
        self.links: dict[Cell, Link] = {}
        """The cells that may turn out to be the same object."""


@dataclass(frozen=True)
class Link:
    """Two flags: whether another cell is the same object, and whether it has a newer content."""

    is_same: Cell
    is_newer: Cell


State = dict[Cell, Any]
Arguments = Callable[[list[str]], tuple[Any, ...]]
Failures = dict[str, tuple[type[BaseException], Arguments | None]]
"""The exception for each message that a run can fail with, and the user's own arguments."""


@dataclass
class Conversion:
    """What lasts for the whole of one."""

    outside: Any
    failures: Failures = field(default_factory=dict)
    hints: dict[Any, Any] = field(default_factory=dict)
    """What each loop changed when it was last traced, which spares nested ones most attempts."""
    unpacked: set[Cell] = field(default_factory=set)
    """The arguments that are not in row-major order as the caller has them."""
    can_repeat: bool = True
    """Whether CPython could run the function a second time, safely and unnoticed."""


class _Run(threading.local):
    conversion: Conversion
    state: State
    positions: dict[Any, Any]
    """The indices that have been checked on the way here."""
    path: tuple[Any, ...] = ()
    """The calls and unrolled trips that lead here."""
    place: tuple[str, int] = ("?", 0)

    statement: Any = None
    counts: dict[Any, int]
    """How many things of each kind the statement has made."""

    def site(self, kind: Any) -> Any:
        """Names the next thing of this kind, as it will be named if this is traced again."""
        self.counts[kind] = self.counts.get(kind, 0) + 1
        return self.statement, kind, self.counts[kind]

    @contextlib.contextmanager
    def of(self, conversion: Conversion) -> Iterator[None]:
        outer = dict(vars(self))
        self.conversion, self.state, self.positions, self.path = conversion, {}, {}, ()
        self.statement, self.counts = None, {}
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(outer)

    @contextlib.contextmanager
    def inside(self, step: Any) -> Iterator[None]:
        outer = self.path
        self.path = (*outer, step)
        try:
            yield
        finally:
            self.path = outer


run = _Run()


def refuse(what: str, advice: str) -> NoReturn:
    file, line = run.place
    raise UnsupportedError(f"{file}:{line}: njit does not support {what}; {advice}")


def require(holds: Any, error: type[BaseException], message: str, *data: Any) -> None:
    """Has the run raise `error` unless `holds`, which is a bool or a traced one."""
    if not hasattr(holds, "array"):
        if not holds:
            fail(error, message, *data)
        return
    _check(holds, error, message, data, None)


def fail(
    error: type[BaseException], message: str, *data: Any, args: Arguments | None = None
) -> NoReturn:
    """Has the run raise `error` if it gets here."""
    _check(False, error, message, data, args)
    raise DeadEnd


def _check(
    holds: Any, error: type[BaseException], message: str, data: Any, args: Arguments | None
) -> None:
    text = f"{error.__name__}: {message}"
    if args:
        # Two of the user's may read the same.
        text = f"{text} ({len(run.conversion.failures)})"
    run.conversion.failures[text] = error, args
    shown = [getattr(it, "array", it) for it in data]

    def report(_: list[Item]) -> list[Item]:
        check(False, text, *shown)
        return []

    if holds is False:
        report([])
    elif holds.opposite:
        Tracer.switch(holds.opposite.item, [list, report], list)
    else:
        Tracer.switch(holds.item, [report, list], list)
