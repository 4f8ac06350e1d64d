"""Statements. A jump clears flags of its frame, and what follows it runs only if they are set."""

import ast
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anabranch._njit import flow, iteration, numbers, operators, parallel
from anabranch._njit.bounds import narrowed
from anabranch._njit.expressions import Expressions
from anabranch._njit.frames import agreed, cell_of
from anabranch._njit.iteration import Iteration, Range
from anabranch._njit.run import fail, refuse, run
from anabranch._njit.text import Text
from anabranch._njit.values import SIZES, UNBOUND, Maybe, Scalar, is_same

MAX_UNROLLED = 4
"""An innermost loop of so few trips is unrolled, which lets small arrays stay in registers."""

_JUMPS = (ast.Break, ast.Continue, ast.Return)
_ADVICE = {
    "Try": "test the condition with `if` instead",
    "With": "enter the context outside the function",
    "Match": "use `if` and `elif`",
    "ClassDef": "use tuples or named tuples",
}


def _nothing() -> None:
    pass


def _jumps(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], _JUMPS)


def _breaks(block: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(node, ast.Break)
        or (isinstance(node, ast.If) and _breaks(node.body))
        or _breaks(getattr(node, "orelse", ()))
        for node in block
    )


def _is_innermost(loop: ast.For) -> bool:
    return not any(isinstance(it, ast.For | ast.While) for it in ast.walk(loop) if it is not loop)


class Statements(Expressions):
    def body(self) -> Any:
        """Traces the whole function, and gives its result."""
        frame = self.frame
        self.block(frame.code.body)
        has_returned, result = run.state[frame.has_returned], run.state.get(frame.result)
        if isinstance(result, Maybe) and result.other is UNBOUND:
            result = result.value
        if has_returned is not True:
            result = flow.choose(has_returned, lambda: result, lambda: None)
        return agreed(result, "the result")

    def block(self, block: Sequence[ast.stmt]) -> None:
        for i, node in enumerate(block):
            rest = block[i + 1 :]
            with self.at(node):
                if isinstance(node, ast.If) and _jumps(node.body) != _jumps(node.orelse):
                    # What follows belongs to the arm that goes on, and then needs no flag.
                    arms = [it if _jumps(it) else [*it, *rest] for it in (node.body, node.orelse)]
                    return self._branch(self.condition(node.test), *arms, last=block[-1])
                getattr(self, f"on_{type(node).__name__}", self._unknown)(node)
                if rest and run.state[self.frame.is_running] is not True:
                    return self._unless_jumped(rest)

    def _unless_jumped(self, rest: Sequence[ast.stmt]) -> None:
        def go_on() -> None:
            self._set(is_running=True, is_staying=True, has_returned=False)
            self.block(rest)

        unused = self.frame.named(self.frame.code.unused(rest[-1]))
        flag = run.state[self.frame.is_running]
        flow.branch(flag, go_on, lambda: self._set(is_running=False), unused)

    def _set(self, **flags: Any) -> None:
        run.state.update({getattr(self.frame, name): value for name, value in flags.items()})

    def _branch(self, flag: Any, *arms: Sequence[ast.stmt], last: ast.stmt) -> None:
        unused = self.frame.named(self.frame.code.unused(last))
        flow.branch(flag, lambda: self.block(arms[0]), lambda: self.block(arms[1]), unused)

    def _unknown(self, node: ast.stmt) -> None:
        name = type(node).__name__
        refuse(f"a `{name.lower()}` statement", _ADVICE.get(name, "do that outside the function"))

    def on_If(self, node: ast.If) -> None:
        self._branch(self.condition(node.test), node.body, node.orelse, last=node)

    def on_Expr(self, node: ast.Expr) -> None:
        self.optional(node.value)

    def on_Pass(self, node: ast.stmt) -> None:
        pass

    on_Nonlocal = on_Global = on_Pass

    def on_Import(self, node: ast.Import) -> None:
        for it in node.names:
            module = importlib.import_module(it.name) if it.asname else __import__(it.name)
            self.frame.store(it.asname or it.name.partition(".")[0], module)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        function = self.closure(node)
        for decorator in reversed(node.decorator_list):
            function = self.call(self.value(decorator), [function], {}, decorator)
        self.frame.store(node.name, function)

    def on_Assign(self, node: ast.Assign) -> None:
        value = self.optional(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.optional(node.value))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, index = self.value(target.value), self.value(target.slice)
            old = operators.get_item(owner, index)
            new = operators.in_place(node.op, old, self.value(node.value))
            if not (new is old and operators.is_part(owner, old)):
                operators.set_item(owner, index, new)
        else:
            old = self.value(target)
            new = operators.in_place(node.op, old, self.value(node.value))
            if new is not old or not isinstance(target, ast.Name):
                self.assign(target, new)

    def on_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                operators.delete_item(self.value(target.value), self.value(target.slice))
            else:
                self.optional(target)
                self.assign(target, UNBOUND)

    def on_Return(self, node: ast.Return) -> None:
        result = self.optional(node.value) if node.value else None
        self._set(result=result, is_running=False, is_staying=False, has_returned=True)

    def on_Break(self, node: ast.Break) -> None:
        self._set(is_running=False, is_staying=False)

    def on_Continue(self, node: ast.Continue) -> None:
        self._set(is_running=False)

    def on_Assert(self, node: ast.Assert) -> None:
        def complain() -> None:
            self._raise(AssertionError, [self.value(node.msg)] if node.msg else [])

        if __debug__:
            flow.branch(self.condition(node.test), _nothing, complain)

    def on_Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) and not node.exc.keywords else None
        error = node.exc and self.value(call.func if call else node.exc)
        if not (isinstance(error, type) and issubclass(error, BaseException)):
            refuse("this `raise`", 'write it as `raise ValueError("why")`')
        self._raise(error, [self.value(it) for it in call.args] if call else [])

    def _raise(self, error: type[BaseException], args: list[Any]) -> None:
        text = Text.joined(args)
        fail(error, text.outline(), *text.data(), args=text.arguments)

    def on_While(self, node: ast.While) -> None:
        first = self.condition(node.test)
        if first is not False:
            self._repeat(
                node, first, lambda _: self.block(node.body), lambda: self.condition(node.test)
            )
        if isinstance(node.test, ast.Constant) and first is True and not _breaks(node.body):
            self._set(has_returned=True)
        self._after(node)

    def on_For(self, node: ast.For) -> None:
        source = self.value(node.iter)
        over = iteration.over(source)
        length = None if over.may_grow and not over.is_mixed else over.length()
        is_short = isinstance(length, int) and length <= MAX_UNROLLED
        if isinstance(length, int) and (over.is_mixed or (is_short and _is_innermost(node))):
            self._unrolled(node, over, length)
        elif over.may_grow:
            self._while_inside(node, over)
        elif isinstance(source, Range) and isinstance(source.step, int):
            self._over_range(node, source)
        else:
            counter = Range(0, length, 1)
            self._count(node, counter, lambda k: self._trip(node, over.at(counter.member(k))))
        self._after(node)

    def _trip(self, node: ast.For, element: Any) -> None:
        self.assign(node.target, element)
        self.block(node.body)

    def _count(self, node: ast.For, counter: Range, trip: Callable[[Scalar], None]) -> None:
        self._repeat(node, True, trip, lambda: True, counter)

    def _over_range(self, node: ast.For, source: Range) -> None:
        def loop(part: Range, around: Callable[[Scalar, Callable[[Scalar], None]], None]) -> None:
            self._count(node, part, lambda i: around(source.member(i), partial(self._trip, node)))

        is_parallel = isinstance(source, parallel.ParallelRange) and not _breaks(node.body)
        if not (is_parallel and parallel.traced(node, self.frame, source, loop)):
            loop(source, lambda index, body: body(index))

    def _unrolled(self, node: ast.For, over: Iteration, length: int) -> None:
        def trip(k: int) -> None:
            self._set(is_running=True, is_staying=True, has_returned=False)
            self._trip(node, over.at(k))
            if over.may_grow and not is_same(over.length(), length):
                refuse(
                    "changing the length of this list inside a loop over it", "loop with `while`"
                )

        unused = self.frame.named(self.frame.code.unused_in_loop(node))
        for k in range(length):
            with run.inside((node, k)):
                flag = run.state[self.frame.is_staying]
                flow.branch(flag, lambda k=k: trip(k), _nothing, unused)  # type: ignore[misc]

    def _while_inside(self, node: ast.For, over: Iteration) -> None:
        """A list may get longer or shorter while it is looped over."""
        count = cell_of((node, "count"), 0)

        def trip(_: Any) -> None:
            k = narrowed(run.state[count], SIZES)
            run.state[count] = numbers.plus(k, 1)
            self._trip(node, over.at(k))

        def is_inside() -> Any:
            return numbers.operate("less", run.state[count], over.length())

        if (first := is_inside()) is not False:
            self._repeat(node, first, trip, is_inside, counts=[count])

    def _repeat(
        self,
        node: ast.For | ast.While,
        first: Any,
        body: Callable[[Scalar], None],
        test: Callable[[], Any],
        counter: Range | None = None,
        counts: Sequence[Any] = (),
    ) -> None:
        frame, goes_on = self.frame, cell_of((node, "goes on"), first)

        def trip(index: Scalar) -> None:
            self._set(is_running=True, is_staying=True, has_returned=False)
            body(index)
            is_staying = run.state[frame.is_staying]
            again = is_staying if counter else flow.choose(is_staying, test, lambda: False)
            self._set(is_running=True)
            run.state[goes_on] = again

        flow.loop(
            node,
            goes_on,
            trip,
            (counter.start, counter.stop, counter.step) if counter else None,
            {*frame.named(frame.code.assigned_in[node]), *counts},
            frame.named(frame.code.unused_in_loop(node)),
        )

    def _after(self, node: ast.For | ast.While) -> None:
        is_complete = run.state[self.frame.is_staying]
        goes_on = numbers.negation(run.state[self.frame.has_returned])
        self._set(is_running=goes_on, is_staying=goes_on)

        def otherwise() -> None:
            self._set(is_running=True, is_staying=True, has_returned=False)
            self.block(node.orelse)

        if node.orelse:
            unused = self.frame.named(self.frame.code.unused(node))
            flow.branch(is_complete, otherwise, _nothing, unused)
