"""Arrays that stay on a GPU between calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch import _tree
from anabranch._core import Array, Leaf, from_host
from anabranch._dtypes import DType
from anabranch._native import Item, Tracer


class DeviceArray(Array):
    """An array in a GPU's memory. A `jit` function that is given one leaves its results there.

    Anything else works on a copy on the host, which is made when it is first needed.
    """

    __slots__ = ("_copy", "_placed")

    def __init__(self, placed: Item, weak: bool = False) -> None:
        self._placed, self._weak = placed, weak
        self._copy: Item | None = None

    @classmethod
    def _of(cls, item: Item, weak: bool = False) -> Any:
        return Array._of(item, weak)

    @property
    def _item(self) -> Item:  # type: ignore[override]
        self._copy = self._copy or self._placed.put("cpu")
        return self._copy

    @property
    def device(self) -> str:
        return f"/device:GPU:{self._placed.gpu}"

    @property
    def dtype(self) -> DType:
        return np.dtype(str(self._placed.layout[0]))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._placed.layout[1])

    @property
    def ndim(self) -> int:
        return len(self.shape)


def device_put(x: Any, device: str) -> Any:
    """The arrays of the tree `x` on a device such as "gpu", "/gpu:1" or "cpu".

    Inside a transformed function it gives `x`: there, `device` places operations.
    """

    def put(leaf: Any) -> Any:
        array = leaf if isinstance(leaf, Leaf) else from_host(leaf, borrow=False)
        if not isinstance(array, Array):
            raise TypeError(f"device_put takes arrays, not a {type(leaf).__name__}")
        return wrapped(where_it_is(array).put(device), array._weak)

    return x if Tracer.is_tracing() else _tree.tree_map(put, x)


def where_it_is(leaf: Leaf) -> Item:
    return leaf._placed if isinstance(leaf, DeviceArray) else leaf._item


def wrapped(item: Item, weak: bool = False) -> Array:
    return Array._of(item, weak) if item.gpu is None else DeviceArray(item, weak)


def first_device(leaves: Sequence[Any]) -> str:
    """The device of the first of them that is on a GPU, or an empty name."""
    for leaf in leaves:
        if type(leaf) is DeviceArray:
            return leaf.device
    return ""
