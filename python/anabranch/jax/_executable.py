"""A translated function, compiled, with the conversions of its arguments and results."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import anabranch as ab
from anabranch._core import from_host
from anabranch._devices import DeviceArray, where_it_is
from anabranch._native import Compiled, Item, Traced
from anabranch._state import items

# Importing them adds their rules.
from anabranch.jax import (  # noqa: F401
    _axes,
    _callbacks,
    _control,
    _eigenvalues,
    _elementwise,
    _linalg,
    _movement,
    _narrow,
    _products,
    _random,
    _reductions,
    _reflectors,
    _special,
    _unknown,
    _windows,
)
from anabranch.jax._types import from_jax, is_held_as_it_is, layout_of

TESTED_RELEASES = (0, 10), (0, 11)

if jax.__version_info__[:2] not in TESTED_RELEASES:
    _tested = " and ".join(f"{major}.{minor}" for major, minor in TESTED_RELEASES)
    warnings.warn(f"anabranch is tested with JAX {_tested}, not {jax.__version__}", stacklevel=2)


class Executable:
    """`function` for arguments of the types `takes`. `convert` makes each result from its array."""

    def __init__(
        self,
        function: Callable[[list[ab.Array]], list[ab.Array]],
        takes: Sequence[Any],
        gives: Sequence[Any],
        convert: Callable[[Any, Any], Any],
        **options: Any,
    ) -> None:
        def body(params: list[Item]) -> list[Item]:
            return items(function([ab.Array._of(param) for param in params]))

        traced = Traced.general(body, [layout_of(aval) for aval in takes])
        self.code = Compiled(traced, flushes_subnormals=True, **options)
        self._takes = [(aval, aval.dtype if is_held_as_it_is(aval) else None) for aval in takes]
        self._converted = [(i, aval) for i, aval in enumerate(gives) if not is_held_as_it_is(aval)]
        self._convert = convert

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        results = self.code.numpy(
            [
                x if type(x) is np.ndarray and x.dtype is dtype else from_jax(x, aval)
                for x, (aval, dtype) in zip(args, self._takes, strict=True)
            ]
        )
        for i, aval in self._converted:
            results[i] = self._convert(results[i], aval)
        return results

    def on_device(self, args: Sequence[Any]) -> list[Any]:
        """A call with arguments on a GPU, whose results stay there."""

        def item(x: Any, aval: Any) -> Item:
            is_ready = isinstance(x, DeviceArray) and x.dtype == aval.dtype
            return where_it_is(x if is_ready else from_host(from_jax(x, aval), borrow=True))

        given = self.code([item(x, aval) for x, (aval, _) in zip(args, self._takes, strict=True)])
        results = [y.numpy() if y.gpu is None else DeviceArray(y) for y in given]
        for i, aval in self._converted:
            results[i] = self._convert(np.asarray(results[i]), aval)
        return results
