"""Branches and loops over cells. What they change is found by tracing them, and passed through."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from anabranch._native import Item, Traced, Tracer
from anabranch._njit import forms, heap, numbers
from anabranch._njit.run import Cell, DeadEnd, State, refuse, run
from anabranch._njit.values import BOOL, INT, UNBOUND, Scalar, is_number, scalar

Action = Callable[[], Any]

MAX_ATTEMPTS = 64


class Junction:
    """Where paths meet that began in the current state. A path that fails is None."""

    def __init__(self, unused: Collection[Cell], is_loop: bool) -> None:
        self.unused = unused
        self.entry = {cell: it for cell, it in run.state.items() if cell not in unused}
        self.positions, self.site = run.positions, (run.path, run.statement)
        self.meeting = forms.Meeting(Cell(None).serial, is_loop)
        self.forms: dict[Cell, forms.Form] = {}
        self.links: list[tuple[int, int | Cell]] = []
        """Each new cell, by its number, with a new or an outer one that it may be."""

    def follow(self, state: State, action: Action) -> State | None:
        run.state, run.positions = dict(state), dict(self.positions)
        try:
            action()
            # Cells that end here pass on what was written to them.
            for cell in [it for it in run.state if it.links and self._is_outer(it)]:
                inner = (it for it in cell.links if not self._is_outer(it))
                if any(heap.is_behind(cell, it) is not False for it in inner):
                    heap.read(cell)
        except DeadEnd:
            return None
        return run.state

    def _is_outer(self, cell: Cell) -> bool:
        return cell.serial < self.meeting.start

    def cover(self, paths: Sequence[State | None], hints: dict[Any, forms.Form]) -> bool:
        """Finds forms that hold on all of `paths`, and says whether they are new."""
        live, before = [it for it in paths if it is not None], (self.forms, self.links)
        changed = {
            cell: None
            for state in live
            for cell, value in state.items()
            if (value is not self.entry.get(cell, UNBOUND) or cell.key in hints)
            and self._is_outer(cell)
            and cell not in self.unused
        }
        self.forms = {}
        for cell in sorted(changed, key=lambda cell: cell.serial):
            samples = [(state.get(cell, UNBOUND), state) for state in live]
            find = self.meeting.content if cell.is_object else self.meeting.form
            self.forms[cell] = find(samples, hints.get(cell.key), len(live) == len(paths))
        found = (pair for state in live for pair in self._links_in(state))
        self.links = list(dict.fromkeys(found))
        return self.forms != before[0] or set(self.links) != set(before[1])

    def _links_in(self, state: State) -> list[tuple[int, int | Cell]]:
        cells: forms.Cells = []
        for cell, form in self.forms.items():
            forms.find_cells(form, state.get(cell, UNBOUND), state, cells)
        pairs: list[tuple[int, int | Cell]] = []
        for i, source in enumerate(cells):
            if source is not None:
                linked = [it for it, link in source.links.items() if _may(state, link.is_same)]
                pairs += [(i, it) for it in (source, *linked) if self._is_outer(it)]
                pairs += [(i, j) for j, it in enumerate(cells[:i]) if it is source or it in linked]
        return pairs

    def leaves(self, state: State | None) -> list[Item]:
        run.state, run.positions = dict(state or {}), {}
        cells: forms.Cells = []
        leaves = []
        for cell, form in self.forms.items():
            leaves += form.leaves(forms.VOID if state is None else state.get(cell, UNBOUND), cells)
        for i, other in self.links:
            a, b = cells[i], cells[other] if isinstance(other, int) else other
            leaves.append(numbers.item_of(bool(a and b) and heap.are_same(a, b), BOOL))  # type: ignore[arg-type]
        return leaves

    def enter(self, items: Sequence[Item]) -> None:
        """Makes the state in which the leaves are `items`."""
        run.state, run.positions, leaves = dict(self.entry), self.positions, iter(items)
        cells: list[Any] = []
        for cell, form in self.forms.items():
            count = len(cells)
            run.state[cell] = form.build(leaves, cells)
            for i, new in enumerate(cells[count:]):
                new.key = self.site, cell.key, i
        for i, other in self.links:
            flag = scalar(next(leaves), BOOL, True)
            heap.link(cells[i], cells[other] if isinstance(other, int) else other, flag)


def _may(state: State, flag: Cell) -> bool:
    return state.get(flag, False) is not False


def branch(flag: Any, if_true: Action, if_false: Action, unused: Collection[Cell] = ()) -> None:
    """The cells in `unused` are not read afterwards."""
    if not isinstance(flag, Scalar):
        (if_true if flag else if_false)()
        return
    if flag.opposite:
        return branch(flag.opposite, if_false, if_true, unused)
    junction, entry, place = Junction(unused, is_loop=False), run.state, run.place
    ends: list[State | None] = []
    traces: list[Traced] = []

    def second(_: list[Item]) -> list[Item]:
        ends.append(junction.follow(entry, if_true))
        run.place = place
        junction.cover(ends, {})
        return junction.leaves(ends[1])

    def first(_: list[Item]) -> list[Item]:
        # An arm cannot end before it is known what the other changes, so that is traced meanwhile.
        ends.append(junction.follow(entry, if_false))
        traces.append(Traced.general(second, []))
        return junction.leaves(ends[0])

    results = Tracer.switch(flag.item, [first, lambda _: traces[0]([])], list)
    if ends == [None, None]:
        raise DeadEnd
    junction.enter(results)


def choose(flag: Any, if_true: Action, if_false: Action, *, is_content: bool = False) -> Any:
    """The value of one of the functions."""
    if not isinstance(flag, Scalar):
        return if_true() if flag else if_false()
    result = Cell("choice", is_object=is_content)

    def keep(action: Action) -> None:
        value = action()
        run.state[result] = value

    branch(flag, lambda: keep(if_true), lambda: keep(if_false))
    return run.state.pop(result)


def pick(flag: Any, a: Any, b: Any) -> Any:
    """One of two contents of a cell."""
    return choose(flag, lambda: a, lambda: b, is_content=True)


class _Unsettled(Exception):
    """A loop's body changes more than was assumed."""


def loop(
    key: Any,
    goes_on: Cell,
    trip: Callable[[Any], None],
    counter: tuple[Any, Any, int] | None,
    assigned: Collection[Cell],
    unused: Collection[Cell],
) -> None:
    """Makes trips while `goes_on` holds and, if there is a counter, over that range.

    The body is traced again until the forms of what it changes hold at its start as well as at
    its end. Numbers in `assigned` are assumed to change from the first attempt.
    """
    junction, place, key = Junction(unused, is_loop=True), run.place, (run.path, key)
    paths: list[State | None] = [junction.entry]
    hints = run.conversion.hints.get(key) or {
        cell.key: forms.Number(BOOL, True, (0, 1))
        for cell in assigned
        if is_number(junction.entry.get(cell))
    }
    (start, stop, step), counts = counter or (0, 0, 0), dict(run.counts)

    def test(carries: list[Item]) -> list[Item]:
        junction.enter(carries[1:])
        flag, index = run.state[goes_on], Scalar(carries[0], INT, True)
        if counter:
            inside = numbers.elementwise("less" if step > 0 else "greater", [index, stop])[0]
            flag = numbers.both(Scalar(inside, BOOL, True), flag)
        return [numbers.item_of(flag, BOOL)]

    def body(carries: list[Item]) -> list[Item]:
        run.place, run.counts = place, dict(counts)
        junction.enter(carries[1:])
        index = Scalar(carries[0], INT, True)
        end = junction.follow(run.state, lambda: trip(index))
        run.place = place
        paths.extend([] if end is None else [end])
        if junction.cover(paths, hints):
            raise _Unsettled
        return [numbers.item_of(numbers.plus(index, step), INT), *junction.leaves(end)]

    junction.cover(paths, hints)
    for _ in range(MAX_ATTEMPTS):
        inits = [numbers.item_of(start, INT), *junction.leaves(junction.entry)]
        try:
            results = Tracer.while_loop(test, body, inits, None)
        except _Unsettled:
            continue
        changing = (it for it in junction.forms.items() if not isinstance(it[1], forms.Constant))
        run.conversion.hints[key] = {cell.key: form for cell, form in changing}
        junction.enter(results[1:])
        return
    refuse("a loop whose types never settle", "keep each variable to one type")
