"""Lists that grow, variables that outlive a call, and trees of all that the tracer follows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from anabranch import _tree
from anabranch._core import (
    Array,
    Leaf,
    apply,
    asarray,
    from_host,
    promote,
    shape_tuple,
    wide_integers,
)
from anabranch._native import Item, Prim, Traced, Tracer


def _fitted(value: Any, holder: Item) -> Array:
    """A Python number takes the dtype of what the list or the variable holds."""
    array = asarray(value)
    if array._weak and holder.layout:
        return promote(array, np.zeros((), holder.layout[0]))[0]
    return array


class List(Leaf):
    """An immutable list of arrays, whose length may depend on the data.

    Derivatives pass through it. Give a `dtype` and a `shape` to one that may stay empty.
    """

    __slots__ = ()

    def __init__(self, items: Iterable[Any] = (), *, dtype: Any = None, shape: Any = ()) -> None:
        empty = Prim.list_new(None if dtype is None else np.dtype(dtype).name, shape_tuple(shape))
        self._item, self._weak = apply(empty, 0, -1, -1)._item, False
        for item in items:
            self._item = self.push(item)._item

    def push(self, value: Any) -> "List":
        """The list with `value` at its end. Compiled code makes it in place."""
        value, layout = _fitted(value, self._item), self._item.layout
        if layout and (value.dtype, value.ndim) != (layout[0], len(layout[1])):
            raise TypeError(f"cannot push a {value._item.type} onto a {self._item.type}")
        return List._of(apply(Prim.list_push(), self, value)._item)

    def pop(self) -> tuple["List", Array]:
        """The list without its last element, and that element."""
        rest, last = Tracer.apply(Prim.list_pop(self._dtype()), [self._item, asarray(-1)._item])
        return List._of(rest), Array._of(last)

    def stack(self) -> Array:
        """The elements as the rows of one array."""
        return apply(Prim.list_stack(self._dtype()), self, -1)

    @property
    def length(self) -> Array:
        """The number of elements, as a scalar that may be traced."""
        return apply(Prim.list_len(), self, weak=True)

    def __getitem__(self, index: Any) -> Array:
        index = wide_integers(index)
        index = apply(Prim.select(), index < 0, index + self.length, index)
        return apply(Prim.list_get(self._dtype()), self, index, -1)

    def __len__(self) -> int:
        return int(self.length._known("use .length instead of len()"))

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Traced({self._item.type})" if self._item.is_traced else f"List({list(self)})"

    def _dtype(self) -> str:
        if self._item.layout is None:
            raise TypeError(
                "nothing has been pushed onto this list; make it with List(dtype=, shape=)"
            )
        return str(self._item.layout[0])


class Variable(Leaf):
    """An array that can be replaced by another of its dtype and shape.

    Reads and writes happen in program order, compiled or not. No derivative passes through them,
    and taking one that would have to is an error. Calls of `jit` functions that write the same
    variable take turns. An exported model uses the name.
    """

    __slots__ = ()

    def __init__(self, initial: Any, name: str = "variable") -> None:
        self._item, self._weak = asarray(initial)._item.variable(name), False

    @property
    def value(self) -> Array:
        """What it holds now."""
        return apply(Prim.read(), self)

    def assign(self, value: Any) -> None:
        """Replaces the value, each time the program gets here."""
        self._item.assign(_fitted(value, self._item)._item)

    def assign_add(self, change: Any) -> None:
        """Adds in one step, so that no other thread's update is lost."""

        def step(_: list[Item]) -> list[Item]:
            self.assign(self.value + change)
            return []

        Traced(step, [])([])

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Variable cannot be pickled, since a copy would not see later writes; pass its"
            " .value as an argument, or export a model that holds it"
        )

    def __repr__(self) -> str:
        return f"Variable({self.value})"


def leaves(tree: Any, borrow: bool = False) -> tuple[list[Any], _tree.Structure]:
    """The tree's leaves, with numbers and foreign arrays made ours."""
    given, structure = _tree.flatten(tree)
    return [x if isinstance(x, Leaf) else from_host(x, borrow) for x in given], structure


def items(values: Iterable[Leaf]) -> list[Item]:
    return [value._item for value in values]


def like(models: Sequence[Leaf], new: Sequence[Item]) -> list[Any]:
    """The first of `new`, each wrapped as its model is."""
    return [model._of(item, model._weak) for model, item in zip(models, new, strict=False)]


class Form:
    """The form of a tree, to rebuild others in from what the tracer gives."""

    structure: _tree.Structure

    def __init__(self, tree: Any = None) -> None:
        self.flatten(tree)

    def flatten(self, tree: Any) -> list[Item]:
        """Takes the form of `tree`."""
        self.leaves, self.structure = leaves(tree)
        return items(self.leaves)

    def take(self, new: list[Item]) -> Any:
        """Removes a tree's worth from the front of `new`."""
        tree = _tree.unflatten(self.structure, like(self.leaves, new))
        del new[: len(self.leaves)]
        return tree
