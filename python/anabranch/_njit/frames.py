"""The variables of one call, and functions that close over them."""

import ast
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from anabranch._njit.run import Cell, UnsupportedError, fail, refuse, require, run
from anabranch._njit.source import Code
from anabranch._njit.values import UNBOUND, Clash, Maybe


def cell_of(name: Any, value: Any) -> Cell:
    cell = Cell(name)
    run.state[cell] = value
    return cell


class Frame:
    """`outer` is the frame of the enclosing function or, at the top, the Python function."""

    def __init__(self, code: Code, outer: "Frame | FunctionType") -> None:
        self.code, self.outer = code, outer
        self.cells = {name: Cell(name) for name in sorted(code.variables)}
        self.result = Cell("<result>")
        self.has_returned = cell_of("<has returned>", False)
        self.is_staying = cell_of("<is staying>", True)
        """False once `break` or `return` is leaving the innermost loop."""
        self.is_running = cell_of("<is running>", True)
        """False once any jump is skipping statements."""

    def named(self, names: Iterable[str]) -> set[Cell]:
        return {self.cells[name] for name in names if name in self.cells}

    def _home(self, name: str) -> "Cell | FunctionType":
        if name in self.cells:
            return self.cells[name]
        return self.outer._home(name) if isinstance(self.outer, Frame) else self.outer

    def load(self, name: str) -> Any:
        home = self._home(name)
        if not isinstance(home, Cell):
            return run.conversion.outside.variable(home, name)
        value, message = run.state.get(home, UNBOUND), f"the variable '{name}' has no value"
        if value is UNBOUND:
            fail(UnboundLocalError, message)
        if isinstance(value, Maybe) and value.other is UNBOUND:
            require(value.is_present, UnboundLocalError, message)
            value = value.value
        return agreed(value, f"the variable '{name}'")

    def store(self, name: str, value: Any) -> None:
        home = self._home(name)
        if not isinstance(home, Cell):
            refuse(
                f"assigning to '{name}' outside the function", "return it, or keep it in an array"
            )
        run.state[home] = value


def agreed(value: Any, what: str) -> Any:
    inner = value.value if isinstance(value, Maybe) else value
    if isinstance(inner, Clash):
        refuse(f"{what} being {inner.kinds} on different paths", "keep it to one type and rank")
    return value


def present(value: Any) -> Any:
    """A value that may be None, where it must not be."""
    if not isinstance(value, Maybe):
        return value
    require(value.is_present, TypeError, "a value is None where that is not allowed")
    return value.value


@dataclass(frozen=True, eq=False)
class Closure:
    code: Code
    outer: Frame | FunctionType
    defaults: dict[str, Any]

    is_local = True

    def bound(self, args: Iterable[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each parameter's value."""
        node, kinds = self.code.node, inspect.Parameter
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            return {"<iterable>": next(iter(args))}
        if node.args.kwarg:
            refuse("**kwargs", "name each parameter")
        groups = (
            (node.args.posonlyargs, kinds.POSITIONAL_ONLY),
            (node.args.args, kinds.POSITIONAL_OR_KEYWORD),
            (filter(None, [node.args.vararg]), kinds.VAR_POSITIONAL),
            (node.args.kwonlyargs, kinds.KEYWORD_ONLY),
        )
        parameters = [
            kinds(it.arg, kind, default=self.defaults.get(it.arg, kinds.empty))
            for group, kind in groups
            for it in group
        ]
        try:
            arguments = inspect.Signature(parameters).bind(*args, **kwargs)
        except TypeError as error:
            file, line = run.place
            name = getattr(node, "name", "the lambda")
            raise UnsupportedError(f"{file}:{line}: in the call of {name}: {error}") from None
        arguments.apply_defaults()
        return dict(arguments.arguments)
