"""A stored model as a function of arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch._core import Array
from anabranch._native import Model, Tracer
from anabranch._state import items, leaves
from anabranch._transforms import jit


def as_function(
    model: Model, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Callable[..., Any]:
    """The model as a function that `grad`, `vmap` and `jit` see through, loops included.

    It takes an array for each of `inputs`, and gives a tuple with one for each of `outputs`. By
    default those are the model's own, in order.
    """

    def call(*args: Any) -> tuple[Array, ...]:
        results = Tracer.call_model(model, inputs, outputs, items(leaves(args)[0]))
        return tuple(Array._of(result, False) for result in results)

    return jit(call)
