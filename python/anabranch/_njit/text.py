"""Strings with traced values in them, for `print` and for the messages of exceptions."""

import builtins
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch._core import Array
from anabranch._effects import callback
from anabranch._njit import arrays, heap, lists
from anabranch._njit.run import refuse, run
from anabranch._njit.tables import Dict
from anabranch._njit.values import ListRef, Maybe, Scalar, View


@dataclass(frozen=True)
class Field:
    """What stands between braces in an f-string."""

    value: Any
    conversion: str = ""
    spec: str = ""


@dataclass(frozen=True, eq=False)
class Text:
    parts: tuple[Field, ...]

    is_local = True

    @staticmethod
    def of(parts: Sequence[Field]) -> "Text | str":
        text = Text(tuple(Field(_snapshot(it.value), it.conversion, it.spec) for it in parts))
        return text if text.data() else text.spelled(iter(()))

    @staticmethod
    def joined(values: Sequence[Any], separator: str = " ") -> "Text":
        fields = [field for it in values for field in (Field(separator), Field(_snapshot(it)))]
        return Text(tuple(fields[1:]))

    def arguments(self, shown: Iterable[str]) -> tuple[Any, ...]:
        """The values that were joined, given how the engine's error shows the traced ones."""
        pairs = zip(shown, self.data(), strict=True)
        data = iter([_parsed(text, model) for text, model in pairs])
        return tuple(_shown(it.value, data) for it in self.parts[::2])

    def data(self) -> list[Array]:
        return [leaf for part in self.parts for leaf in _leaves(part.value)]

    def spelled(self, data: Iterator[Any]) -> str:
        forms = (f"{{{it.conversion}:{it.spec}}}" for it in self.parts)
        return "".join(forms).format(*(_shown(it.value, data) for it in self.parts))

    def outline(self) -> str:
        """With braces where the traced values go."""

        def outlined(part: Field) -> str:
            if isinstance(part.value, Text):
                return part.value.outline()
            return "{}" if _leaves(part.value) else Text((part,)).spelled(iter(()))

        return "".join(map(outlined, self.parts))


def _parsed(text: str, model: Array) -> Any:
    if model.ndim or model.dtype.kind == "c":
        return np.array(text)
    return np.array(text.lower() in ("1", "true") if model.dtype == bool else text, model.dtype)


def _snapshot(value: Any) -> Any:
    if isinstance(value, View):
        return arrays.read(value)
    if isinstance(value, ListRef):
        content = heap.read(value.cell)
        if not isinstance(content, lists.Grown):
            return list(map(_snapshot, content))
        if isinstance(content.element, tuple):
            refuse("showing a list of tuples", "show its elements one by one")
        return _Listed(lists.stacks(content)[0])
    if isinstance(value, Dict):
        refuse("showing a dict or a set", "show its entries one by one")
    if isinstance(value, Maybe):
        refuse("showing a value that may be None", "test it with `is None` first")
    return tuple(map(_snapshot, value)) if type(value) is tuple else value


@dataclass(frozen=True)
class _Listed:
    array: Array


def _leaves(value: Any) -> list[Array]:
    if isinstance(value, Text):
        return value.data()
    if isinstance(value, tuple | list):
        return [leaf for it in value for leaf in _leaves(it)]
    if isinstance(value, Scalar | _Listed):
        return [value.array]
    return [value] if isinstance(value, Array) else []


def _shown(value: Any, data: Iterator[Any]) -> Any:
    if isinstance(value, Text):
        return value.spelled(data)
    if isinstance(value, tuple | list):
        parts = [_shown(it, data) for it in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, _Listed) or (isinstance(value, Scalar) and value.weak):
        return next(data).tolist()
    return next(data)[()] if isinstance(value, Scalar | Array) else value


def show(*values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    """`print`."""
    text, run.conversion.can_repeat = Text.joined(values, sep), False

    def print(*data: Any) -> None:
        builtins.print(text.spelled(iter(data)), end=end, flush=flush)

    callback(print, None, *text.data())
