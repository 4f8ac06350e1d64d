"""Branches, loops and checks, with JAX's names and order of arguments.

Under `jit` each function given here is traced, possibly more than once, instead of being run. It
may use any value from outside, but its own leave it only by being returned.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from anabranch import _tree
from anabranch._core import Array, asarray, bounded, bounds, promote, result_type
from anabranch._native import Item, Tracer
from anabranch._state import Form, items, leaves

Function = Callable[..., Any]


class _Retrace(Exception):
    """What was a Python number has met an array, and must have its dtype from the start."""

    def __init__(self, meeting: "_Meeting") -> None:
        self.meeting = meeting


class _Meeting(Form):
    """Where trees must agree: the results of branches, or what a loop's body takes and gives."""

    def __init__(self, first: str) -> None:
        self.first, self.is_set = first, False

    def give(self, tree: Any, retrace: bool) -> list[Item]:
        if not self.is_set:
            self.is_set = True
            return self.flatten(tree)
        given = leaves(_tree.leaves_like(self.structure, tree, self.first))[0]
        changed = False
        for i, (ours, theirs) in enumerate(zip(self.leaves, given, strict=True)):
            if not (isinstance(ours, Array) and isinstance(theirs, Array)):
                continue
            if (ours._weak or theirs._weak) and (ours._weak, ours.dtype) != (
                theirs._weak,
                theirs.dtype,
            ):
                dtype, weak = result_type(ours, theirs), ours._weak and theirs._weak
                if theirs._weak:
                    given[i] = asarray(theirs, dtype)
                if ours._weak and (not weak or dtype != ours.dtype):
                    self.leaves[i], changed = Array._of(asarray(0, dtype)._item, weak), True
            elif ours.dtype != theirs.dtype:
                raise TypeError(
                    f"value {i} is {theirs.dtype}, but in {self.first} it is {ours.dtype};"
                    " convert one of them with .astype"
                )
        if changed and retrace:
            raise _Retrace(self)
        return items(given)

    def settle(self, attempt: Callable[[], list[Item]]) -> list[Item]:
        while True:
            try:
                return attempt()
            except _Retrace as retrace:
                if retrace.meeting is not self:
                    raise


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """The result of one of the functions on `operands`. The other does nothing."""
    return _choose(asarray(pred, bool), [false_fun, true_fun], operands)


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """The result of the branch at `index`, which is clamped to those that exist."""
    return _choose(asarray(index), branches, operands)


def _choose(selector: Array, branches: Sequence[Function], operands: Any) -> Any:
    results, args = _Meeting("the other branch's result"), Form(operands)

    def run(branch: Function, _: list[Item]) -> list[Item]:
        return results.give(branch(*args.take(items(args.leaves))), retrace=False)

    def convert(given: list[Item]) -> list[Item]:
        """An earlier branch gave Python numbers, which take the dtypes of what they then met."""
        return [
            asarray(Array._of(item, True), model.dtype)._item if isinstance(model, Array) else item
            for item, model in zip(given, results.leaves, strict=True)
        ]

    functions = [functools.partial(run, branch) for branch in branches]
    return results.take(Tracer.switch(selector._item, functions, convert))


class _Loop(_Meeting):
    """A loop's state."""

    def __init__(self, init: Any) -> None:
        super().__init__("the loop's initial state")
        self.give(init, retrace=False)
        self.inits = list(self.leaves)

    def start(self) -> list[Item]:
        """The initial state, in the dtypes that the loop has turned out to need."""
        pairs = zip(self.inits, self.leaves, strict=True)
        return items(init if init is model else asarray(init, model.dtype) for init, model in pairs)

    def next(self, state: Any) -> list[Item]:
        """A trip that has really run cannot be traced again, but its state can be converted."""
        return self.give(state, retrace=Tracer.is_staging())


class Rows(Form):
    """What each trip gives as a row of the outputs.

    Outside `jit` the trips may give other dtypes, as when a branch gives a Python number. Each row
    is promoted by those before it, and the tracer converts them all to the dtype of the last.
    """

    def __init__(self) -> None:
        self._numbers: list[list[Array]] | None = None

    def give(self, tree: Any) -> list[Item]:
        if self._numbers is None or Tracer.is_staging():
            self.flatten(tree)
            self._numbers = [[] for _ in self.leaves]
        else:
            given = leaves(_tree.leaves_like(self.structure, tree, "the first row"))[0]
            for i, (before, row) in enumerate(zip(self.leaves, given, strict=True)):
                if isinstance(row, Array):
                    # Each of the Python numbers so far must fit the dtype that they now meet.
                    numbers = self._numbers[i]
                    numbers += [before] * before._weak
                    row = promote(row, before, *(() if row._weak else numbers))[0]
                    self._numbers[i] = numbers if row._weak else []
                self.leaves[i] = row
        return items(self.leaves)


def while_loop(
    cond_fun: Function, body_fun: Function, init_val: Any, *, checkpoints: int | None = None
) -> Any:
    """Applies `body_fun` to the state for as long as `cond_fun` holds of it.

    Sizes in the state may change from trip to trip; dtypes and ranks may not. With `checkpoints`,
    a gradient holds at most that many states and recomputes the rest.
    """
    state = _Loop(init_val)

    def test(carries: list[Item]) -> list[Item]:
        return [asarray(cond_fun(state.take(carries)))._item]

    def step(carries: list[Item]) -> list[Item]:
        return state.next(body_fun(state.take(carries)))

    return state.take(
        state.settle(lambda: Tracer.while_loop(test, step, state.start(), checkpoints))
    )


def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, checkpoints: int | None = None
) -> Any:
    """Applies `body_fun` to each number from `lower` up to `upper`, and to the state."""
    lower, upper = promote(lower, upper)
    first, end = bounds(lower), bounds(upper)

    def step(state: Any) -> Any:
        i, value = state
        return i + 1, body_fun(bounded(i, (first[0], end[1] - 1)) if first and end else i, value)

    start = lower, init_val
    return while_loop(lambda state: state[0] < upper, step, start, checkpoints=checkpoints)[1]


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoints: int | None = None,
) -> tuple[Any, Any]:
    """Applies `f` to the state and to each row of `xs`.

    `f` gives the next state and an output. This gives the last state, and the outputs as rows.
    """
    state, rows, outputs = _Loop(init), Form(xs), Rows()

    def step(args: list[Item]) -> list[Item]:
        results = f(state.take(args), rows.take(args))
        if not isinstance(results, tuple | list) or len(results) != 2:
            raise TypeError("the function given to scan must return a pair: (state, output)")
        return state.next(results[0]) + outputs.give(results[1])

    results = state.settle(
        lambda: Tracer.scan(step, state.start(), items(rows.leaves), length, reverse, checkpoints)
    )
    return state.take(results), outputs.take(results)


def map(f: Function, xs: Any) -> Any:
    """Applies `f` to each row of `xs`, and gives the results as rows."""
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


def check(pred: Any, message: str, *data: Any) -> None:
    """Raises `Error` with `message` and `data`, unless every element of `pred` is true.

    Compiled code computes and copies the data only to fail. Outside `jit` that holds of data that
    is given as a function without arguments.
    """

    def shown(_: list[Item]) -> list[Item]:
        return items(leaves([value() if callable(value) else value for value in data])[0])

    Tracer.check(asarray(pred)._item, message, shown)


@contextlib.contextmanager
def device(name: str) -> Iterator[None]:
    """Places the operations inside, and the variables made there, on a device such as "/gpu:0".

    What the name leaves open, such as the task, comes from the enclosing block.
    """
    outer = Tracer.enter_device(name)
    try:
        yield
    finally:
        Tracer.set_device(outer)
