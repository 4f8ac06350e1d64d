"""What a function reads from outside itself: globals, and the variables that it closes over.

Arrays become further arguments. Anything else is a constant, which is compared before each call.
"""

import builtins
import enum
import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from anabranch import _source
from anabranch._core import Array
from anabranch._njit import iteration
from anabranch._njit.generator import Generator
from anabranch._njit.run import fail, run
from anabranch._njit.values import is_same

_MISSING = object()
_STEADY_MODULES = ("numpy", "math", "cmath", "heapq", "numba", "anabranch")


class Again(Exception):
    """The function has turned out to need another argument, and must be converted anew."""


class Outside:
    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.draws = False
        """Whether it uses `np.random`."""
        self._reads: dict[Any, tuple[Callable[[], Any], Any]] = {}
        self._values: list[Any] = []
        self._generator: Generator | None = None

    def begin(self, values: list[Any], generator: Generator | None) -> None:
        """Takes what stands for `arrays` and for the generator in this conversion."""
        self._values, self._generator = values, generator

    def is_current(self) -> bool:
        return all(_is_unchanged(read(), seen) for read, seen in self._reads.values())

    def generator(self) -> Generator:
        if self._generator is None:
            self.draws = True
            raise Again
        run.conversion.can_repeat = False
        return self._generator

    def variable(self, function: FunctionType, name: str) -> Any:
        read: Callable[[], Any] = partial(function.__globals__.get, name, _MISSING)
        if name in function.__code__.co_freevars and function.__closure__:
            read = partial(
                _content, function.__closure__[function.__code__.co_freevars.index(name)]
            )
        value = (
            read()
            if _source.is_ours(function.__code__.co_filename)
            else self._watch((function, name), read)
        )
        value = getattr(builtins, name, _MISSING) if value is _MISSING else value
        if value is _MISSING:
            fail(NameError, f"name '{name}' is not defined")
        return self.value(value)

    def attribute(self, owner: Any, name: str) -> Any:
        package = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
        read = partial(getattr, owner, name, _MISSING)
        is_steady = package.partition(".")[0] in _STEADY_MODULES
        return self.value(read() if is_steady else self._watch((id(owner), name), read))

    def _watch(self, key: Any, read: Callable[[], Any]) -> Any:
        value = read()
        self._reads[key] = read, _snapshot(value)
        return value

    def value(self, x: Any) -> Any:
        if isinstance(x, np.ndarray | Array):
            known = [i for i, it in enumerate(self.arrays) if it is x]
            if not known:
                self.arrays.append(x)
                raise Again
            return self._values[known[0]]
        if isinstance(x, tuple | list):
            parts = map(self.value, x)
            return type(x)(*parts) if hasattr(x, "_fields") else tuple(parts)
        if isinstance(x, range):
            return iteration.Range(x.start, x.stop, x.step)
        if isinstance(x, enum.Enum) and isinstance(x, int):
            return int(x)
        if type(x).__module__ == "numba.core.types.scalars":
            return np.dtype(str(x)).type
        return x


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _snapshot(value: Any) -> Any:
    return [_snapshot(it) for it in value] if type(value) is list else value


def _is_unchanged(now: Any, seen: Any) -> bool:
    if type(now) is type(seen) is list:
        is_alike = len(now) == len(seen)
        return is_alike and (
            all(map(operator.is_, now, seen)) or all(map(_is_unchanged, now, seen))
        )
    return is_same(now, seen)
