"""Pytrees: tuples, lists, dicts, named tuples, dataclasses and None, around leaves."""

import dataclasses
import numbers
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Structure = tuple[Any, ...] | None
"""None for a leaf, or else a container's type, its keys and the structures of its children."""


@dataclasses.dataclass(frozen=True)
class Static:
    """A hashable value that is part of a tree's structure.

    Two are equal only if they trace alike, which 1, 1.0 and True, or 0.0 and -0.0, do not.
    """

    value: Any
    _spelling: Any = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_spelling", _spelling(self.value))

    def __str__(self) -> str:
        return str(self.value)


def _spelling(value: Any, within: tuple[int, ...] = ()) -> Any:
    """What `==` may overlook in a value: the types and the signs of the numbers in it."""
    kind = type(value)
    if kind in (int, bool, str):
        return kind, value
    if isinstance(value, tuple | frozenset):
        return kind, *[_spelling(part, within) for part in value]
    if isinstance(value, numbers.Number):
        return kind, repr(value)
    if id(value) in within or not _compares_by_content(kind):
        return kind
    if isinstance(value, list | Mapping):
        parts = list(value.items() if isinstance(value, Mapping) else value)
    else:
        slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ())]
        parts = [getattr(value, name, None) for name in (*slots, *getattr(value, "__dict__", ()))]
    return kind, *[_spelling(part, (*within, id(value))) for part in parts]


def _compares_by_content(kind: Any) -> bool:
    return kind.__eq__ is not object.__eq__


def _parts(tree: Any) -> tuple[Any, Sequence[Any]] | None:
    if isinstance(tree, tuple | list):
        return None, tree
    if isinstance(tree, dict):
        if not tree:
            return (), ()
        return tuple([key if type(key) is str else Static(key) for key in tree]), [*tree.values()]
    if tree is None or isinstance(tree, Static):
        return tree, ()
    if hasattr(type(tree), "__dataclass_fields__"):
        keys = tuple(field.name for field in dataclasses.fields(tree))
        return keys, [getattr(tree, key) for key in keys]
    return None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: Any, leaves: list[Any]) -> Structure:
    parts = _parts(tree)
    if parts is None:
        leaves.append(tree)
        return None
    return type(tree), parts[0], tuple([_collect(child, leaves) for child in parts[1]])


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    values = [_build(child, leaves) for child in children]
    if issubclass(kind, tuple | list):
        return kind(*values) if hasattr(kind, "_fields") else kind(values)
    if issubclass(kind, dict):
        mapping = kind()
        for key, value in zip(keys, values, strict=True):
            mapping[key.value if isinstance(key, Static) else key] = value
        return mapping
    if kind in (type(None), Static):
        return keys
    # A dataclass's own checks and conversions were made for the values that it was built from.
    instance = object.__new__(kind)
    for key, value in zip(keys, values, strict=True):
        object.__setattr__(instance, key, value)
    return instance


def describe(structure: Structure) -> str:
    if structure is None:
        return "*"
    kind, keys, children = structure
    parts = [describe(child) for child in children]
    if isinstance(keys, tuple):
        parts = [f"{key}={part}" for key, part in zip(keys, parts, strict=True)]
    return "None" if kind is type(None) else f"{kind.__name__}({', '.join(parts)})"


def paths(structure: Structure, root: str) -> list[str]:
    """A name for each leaf, made of the keys and positions on the way to it."""
    if structure is None:
        return [root]
    _, keys, children = structure
    labels = keys if isinstance(keys, tuple) else range(len(children))
    pairs = zip(labels, children, strict=True)
    return [path for label, child in pairs for path in paths(child, f"{root}_{label}")]


def spread(prefix: Any, structure: Structure) -> list[Any]:
    """For each leaf, the value of `prefix` that lies at or above it. There None is a value."""
    parts = None if prefix is None else _parts(prefix)
    if parts is None:
        return [prefix] * len(paths(structure, ""))
    children = None if structure is None else _arranged(parts, structure)
    if structure is None or children is None:
        raise ValueError(f"the axes {prefix} do not fit values of the form {describe(structure)}")
    pairs = zip(children, structure[2], strict=True)
    return [value for part, child in pairs for value in spread(part, child)]


def _arranged(parts: tuple[Any, Sequence[Any]], structure: tuple[Any, ...]) -> Sequence[Any] | None:
    """The children in the order of those of `structure`, if they have its keys."""
    (keys, children), (_, wanted, models) = parts, structure
    if keys == wanted:
        return children if len(children) == len(models) else None
    if not (isinstance(keys, tuple) and isinstance(wanted, tuple) and set(keys) == set(wanted)):
        return None
    by_key = dict(zip(keys, children, strict=True))
    return [by_key[key] for key in wanted]


def tree_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree like `tree`, of `f` on the leaves that lie at the same place in each tree."""
    leaves, structure = flatten(tree)
    columns = [leaves, *(leaves_like(structure, other, "the first tree") for other in others)]
    return unflatten(structure, [f(*row) for row in zip(*columns, strict=True)])


def leaves_like(structure: Structure, tree: Any, model: str) -> list[Any]:
    """The leaves of `tree`, which must have the structure of what `model` describes.

    A plain dict may have its keys in another order.
    """

    def aligned(wanted: Structure, part: Any) -> list[Any]:
        parts = _parts(part)
        if wanted is None and parts is None:
            return [part]
        if wanted is not None and parts is not None and type(part) is wanted[0]:
            children = _arranged(parts, wanted)
            if children is not None and (
                parts[0] == wanted[1] or not isinstance(part, OrderedDict)
            ):
                pairs = zip(wanted[2], children, strict=True)
                return [leaf for pair in pairs for leaf in aligned(*pair)]
        raise TypeError(
            f"got values of the form {describe(flatten(tree)[1])}, but {model} has the form"
            f" {describe(structure)}; use the same containers, lengths and keys in both"
        )

    return aligned(structure, tree)
