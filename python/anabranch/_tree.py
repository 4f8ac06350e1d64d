"""Pytrees: tuples, lists, dicts, named tuples, dataclasses and None, around leaves."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Structure = tuple[Any, ...] | None
"""None for a leaf, or else a container's type, its keys and the structures of its children."""


@dataclasses.dataclass(frozen=True)
class Static:
    """A hashable value that is part of a tree's structure."""

    value: Any


def _parts(tree: Any) -> tuple[Any, Sequence[Any]] | None:
    if isinstance(tree, tuple | list):
        return None, tree
    if isinstance(tree, dict):
        keys = tuple(sorted(tree))
        return keys, [tree[key] for key in keys]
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
        mapping.update(zip(keys, values, strict=True))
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
    if structure is None or len(parts[1]) != len(structure[2]) or parts[0] != structure[1]:
        raise ValueError(f"the axes {prefix} do not fit values of the form {describe(structure)}")
    pairs = zip(parts[1], structure[2], strict=True)
    return [value for part, child in pairs for value in spread(part, child)]


def tree_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """A tree like `tree`, of `f` on the leaves that lie at the same place in each tree."""
    leaves, structure = flatten(tree)
    columns = [leaves, *(leaves_like(structure, other, "the first tree") for other in others)]
    return unflatten(structure, [f(*row) for row in zip(*columns, strict=True)])


def leaves_like(structure: Structure, tree: Any, model: str) -> list[Any]:
    """The leaves of `tree`, which must have the structure of what `model` describes."""
    leaves, actual = flatten(tree)
    if actual != structure:
        raise TypeError(
            f"got values of the form {describe(actual)}, but {model} has the form"
            f" {describe(structure)}; use the same containers, lengths and keys in both"
        )
    return leaves
