"""Calls from a compiled program back into Python."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import _tree
from anabranch._core import Array, asarray
from anabranch._native import Tracer
from anabranch._state import items, leaves


def callback(f: Callable[..., Any], result_like: Any, *args: Any, pure: bool = False) -> Any:
    """The result of `f` on `args` as NumPy arrays, each time the program gets here.

    `result_like` is a tree of things with the result's shapes and dtypes, or None for no result.
    If `pure`, calls may be merged, repeated or left out. What `f` raises reaches the caller.
    """
    name = f"the callback {getattr(f, '__name__', type(f).__name__)}"
    xs, of_args = leaves(args)
    given, of_results = _tree.flatten(result_like)
    models = [it if hasattr(it, "shape") else asarray(it) for it in given]
    layouts = [(np.dtype(model.dtype).name, model.shape) for model in models]

    def on_arrays(arrays: list[Any]) -> list[Any]:
        result = f(*_tree.unflatten(of_args, arrays))
        return _tree.leaves_like(of_results, result, "result_like") if models else []

    results = Tracer.callback(name, on_arrays, items(xs), layouts, acts=not pure)
    return _tree.unflatten(of_results, [Array._of(result) for result in results])


def print(fmt: str, *values: Any, **named: Any) -> None:
    """Prints `fmt.format(*values, **named)`, each time the program gets here."""

    def show(values: Any, named: Any) -> None:
        builtins.print(fmt.format(*values, **named))

    callback(show, None, values, named)
