"""Expressions, in Python's order of evaluation."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from anabranch import _source
from anabranch._native import Error
from anabranch._njit import calls, flow, hashing, iteration, lists, methods, numbers, operators
from anabranch._njit.frames import Closure, Frame, agreed, present
from anabranch._njit.run import DeadEnd, UnsupportedError, refuse, run
from anabranch._njit.source import Comprehension
from anabranch._njit.text import Field, Text
from anabranch._njit.values import bounds_of, is_number

_KEEP_LOW_BITS = (ast.Add, ast.Sub, ast.Mult, ast.LShift, ast.BitAnd, ast.BitOr, ast.BitXor)
_ADVICE = {
    "Yield": ("a generator", "append to a list, and return that"),
    "YieldFrom": ("a generator", "append to a list, and return that"),
}


class Expressions:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    @contextlib.contextmanager
    def at(self, node: ast.stmt) -> Iterator[None]:
        """Credits what happens inside to the line of `node`, if that is the user's."""
        outer, place = (run.place, run.statement, run.counts), (self.frame.code.file, node.lineno)
        run.statement, run.counts = node, {}
        if not _source.is_ours(place[0]):
            run.place = place
        try:
            with _source.replaying([place]):
                yield
        except (UnsupportedError, DeadEnd):
            raise
        except (Error, TypeError, ValueError, IndexError) as error:
            if getattr(error, "is_located", False):
                raise
            # The array functions and the tracer do not know the file.
            kind = ValueError if isinstance(error, Error) else type(error)
            located = (kind if kind.__module__ == "builtins" else ValueError)(
                f"{run.place[0]}:{run.place[1]}: {error}"
            )
            located.is_located = True  # type: ignore[union-attr]
            raise located from error
        finally:
            run.place, run.statement, run.counts = outer

    def optional(self, node: ast.expr) -> Any:
        """The value, which may be None on some paths."""
        method = getattr(self, f"on_{type(node).__name__}", None)
        if method is None:
            refuse(*_ADVICE.get(type(node).__name__, (f"`{ast.unparse(node)}`", "rewrite it")))
        return method(node)

    def value(self, node: ast.expr) -> Any:
        return present(self.optional(node))

    def values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += iteration.known(self.value(node.value))
            else:
                values.append(self.optional(node))
        return values

    def condition(self, node: ast.expr) -> Any:
        """The truth of the value, as a Python bool or a traced one."""
        if not isinstance(node, ast.BoolOp):
            return operators.truth(self.optional(node))
        first, *rest = node.values
        others = ast.BoolOp(node.op, rest) if len(rest) > 1 else rest[0]
        if isinstance(node.op, ast.And):
            return flow.choose(self.condition(first), lambda: self.condition(others), lambda: False)
        return flow.choose(self.condition(first), lambda: True, lambda: self.condition(others))

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            if isinstance(value, iteration.Iteration):
                refuse("keeping an iterator in a variable", "loop over it directly, or use list()")
            self.frame.store(target.id, value)
        elif isinstance(target, ast.Subscript):
            operators.set_item(self.value(target.value), self.value(target.slice), present(value))
        elif isinstance(target, ast.Tuple | ast.List):
            for pair in zip(target.elts, _spread(target.elts, present(value)), strict=True):
                self.assign(*pair)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, value)
        else:
            refuse("assigning to an attribute", "keep what changes in an array")

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        positional = [*node.args.posonlyargs, *node.args.args]
        pairs = [
            *zip(
                positional[len(positional) - len(node.args.defaults) :],
                node.args.defaults,
                strict=True,
            ),
            *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.optional(default) for name, default in pairs if default}
        return Closure(self.frame.code.nested[node], self.frame, defaults)

    on_Lambda = closure

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any], node: ast.AST) -> Any:
        with run.inside(node):
            return calls.call(function, *args, **kwargs)

    def on_Call(self, node: ast.Call) -> Any:
        function, args = self.value(node.func), self.values(node.args)
        if not all(it.arg for it in node.keywords):
            refuse("** in a call", "name each argument")
        kwargs = {str(it.arg): self.optional(it.value) for it in node.keywords}
        return self.call(function, args, kwargs, node)

    def on_ListComp(self, node: Comprehension) -> Any:
        if any(isinstance(it, ast.NamedExpr) for it in ast.walk(node)):
            refuse("`:=` in a comprehension", "write it as a loop")
        function = Closure(self.frame.code.nested[node], self.frame, {})
        return self.call(function, [self.value(node.generators[0].iter)], {}, node)

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        return iteration.over(self.on_ListComp(node))

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        return self.frame.load(node.id)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.assign(node.target, value := self.optional(node.value))
        return value

    def on_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.values(node.elts))

    def on_List(self, node: ast.List) -> Any:
        return lists.new(tuple(self.values(node.elts)))

    def on_Dict(self, node: ast.Dict) -> Any:
        if not all(node.keys):
            refuse("** in a dict", "add the entries in a loop")
        pairs = zip(filter(None, node.keys), node.values, strict=True)
        entries = tuple((self.value(key), self.value(value)) for key, value in pairs)
        return self.call(hashing.dict_of, [entries], {}, node)

    def on_Set(self, node: ast.Set) -> Any:
        return self.call(hashing.set_of, [tuple(self.values(node.elts))], {}, node)

    def on_DictComp(self, node: ast.DictComp | ast.SetComp) -> Any:
        make = hashing.dict_of if isinstance(node, ast.DictComp) else hashing.set_of
        return self.call(make, [self.on_ListComp(node)], {}, node)

    on_SetComp = on_DictComp

    def on_Slice(self, node: ast.Slice) -> Any:
        return slice(*(it and self.value(it) for it in (node.lower, node.upper, node.step)))

    def on_Attribute(self, node: ast.Attribute) -> Any:
        return methods.attribute(self.value(node.value), node.attr)

    def on_Subscript(self, node: ast.Subscript) -> Any:
        item = operators.get_item(self.value(node.value), self.value(node.slice))
        return agreed(item, "the element")

    def on_JoinedStr(self, node: ast.JoinedStr) -> Any:
        def field(part: ast.expr) -> Field:
            if not isinstance(part, ast.FormattedValue):
                return Field(self.value(part))
            conversion = f"!{chr(part.conversion)}" if part.conversion > 0 else ""
            value, spec = (
                self.optional(part.value),
                part.format_spec and self.value(part.format_spec),
            )
            return Field(value, conversion, spec or "")

        return Text.of([field(part) for part in node.values])

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return numbers.negation(self.condition(node.operand))
        return operators.apply(node.op, self.value(node.operand))

    def on_BinOp(self, node: ast.BinOp, wraps: bool = False) -> Any:
        def operand(side: ast.expr, wraps: bool) -> Any:
            if wraps and isinstance(side, ast.BinOp) and isinstance(side.op, _KEEP_LOW_BITS):
                return self.on_BinOp(side, wraps=True)
            return self.value(side)

        left = operand(node.left, wraps or self._masks(node))
        right = operand(node.right, wraps and not isinstance(node.op, ast.LShift))
        return operators.apply(node.op, left, right, wraps=wraps)

    def _masks(self, node: ast.BinOp) -> bool:
        """Whether only the low bits of the left operand count, so that it may overflow."""
        plain = ast.Name | ast.Constant | ast.BinOp | ast.operator | ast.Load
        if not isinstance(node.op, ast.BitAnd | ast.Mod) or not isinstance(node.left, ast.BinOp):
            return False
        if not all(isinstance(it, plain) for it in ast.walk(node.right)):
            return False
        right = self.value(node.right)
        if isinstance(node.op, ast.Mod):
            return type(right) is int and right > 0 and right.bit_count() == 1
        return is_number(right) and bounds_of(right)[0] >= 0

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        first, *rest = node.values
        others, value = (
            ast.BoolOp(node.op, rest) if len(rest) > 1 else rest[0],
            self.optional(first),
        )
        arms = [lambda: self.optional(others), lambda: value]
        chosen = flow.choose(
            operators.truth(value), *arms[:: 1 if isinstance(node.op, ast.And) else -1]
        )
        return agreed(chosen, "the value of `and` or `or`")

    def on_IfExp(self, node: ast.IfExp) -> Any:
        flag = self.condition(node.test)
        chosen = flow.choose(
            flag, lambda: self.optional(node.body), lambda: self.optional(node.orelse)
        )
        return agreed(chosen, "the value of `if ... else`")

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, i: int) -> Any:
            right = self.optional(node.comparators[i])
            outcome = operators.compare(node.ops[i], left, right)
            if i + 1 == len(node.ops):
                return outcome
            return flow.choose(
                operators.truth(outcome), lambda: chain(right, i + 1), lambda: outcome
            )

        return chain(self.optional(node.left), 0)


def _spread(targets: Sequence[ast.expr], value: Any) -> list[Any]:
    """A value for each target, and a list for one with a star."""
    star = next((i for i, it in enumerate(targets) if isinstance(it, ast.Starred)), None)
    if star is None:
        return iteration.unpacked(value, len(targets))
    values = iteration.known(value)
    end = len(values) - (len(targets) - star - 1)
    if end < star:
        return iteration.unpacked(value, len(targets) - 1)
    return [*values[:star], lists.new(tuple(values[star:end])), *values[end:]]
