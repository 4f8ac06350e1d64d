"""A function of arrays as an operation of PyTorch's autograd, as are its derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from anabranch import _tree
from anabranch._core import Array, asarray
from anabranch._derivatives import jvp, vjp
from anabranch._native import Compiled, Item, Traced
from anabranch._transforms import Versions

Function = Callable[..., Any]
Flat = Callable[[list[Array]], list[Array]]


def function(fun: Function) -> Function:
    versions = Versions()

    @functools.wraps(fun)
    def on_tensors(*args: Any, **kwargs: Any) -> Any:
        given, structure = _tree.flatten((args, kwargs))
        tensors = {i: _tensor(x) for i, x in enumerate(given) if _is_numeric(x)}
        others = tuple(type(x) if i in tensors else _tree.Static(x) for i, x in enumerate(given))
        key = structure, others, tuple((x.dtype, x.shape) for x in tensors.values())
        if key not in versions:
            versions.add(key, *_operation(fun, given, structure, list(tensors)))
        operation, of_results = versions[key]
        results = _Apply.apply(operation, *tensors.values())
        return _tree.unflatten(of_results[0], list(results))

    return on_tensors


def _is_numeric(x: Any) -> bool:
    return isinstance(x, torch.Tensor | int | float | complex) or hasattr(x, "__array_interface__")


def _tensor(x: Any) -> torch.Tensor:
    wide = {float: torch.float64, complex: torch.complex128}
    return torch.as_tensor(x, dtype=wide.get(type(x)))


def _operation(
    fun: Function, given: list[Any], structure: _tree.Structure, places: list[int]
) -> tuple[Any, list[_tree.Structure]]:
    """`fun` on the leaves at `places`, and where it leaves the structure of its results."""
    fixed = [None if i in places else x for i, x in enumerate(given)]
    is_weak = [type(given[i]) in (int, float, complex) for i in places]
    of_results: list[_tree.Structure] = []

    def flat(arrays: list[Array]) -> list[Array]:
        own = [Array._of(x._item, weak) for x, weak in zip(arrays, is_weak, strict=True)]
        items, leaves = [x._item for x in own], dict(zip(places, own, strict=True))
        args, kwargs = _tree.unflatten(structure, [leaves.get(*pair) for pair in enumerate(fixed)])
        results, *of_results[:] = _tree.flatten(fun(*args, **kwargs))
        if any(x._item is not item for x, item in zip(own, items, strict=True)):
            raise TypeError(
                "a function of tensors cannot write to its arguments; write to a .copy()"
            )
        return [asarray(it) for it in results]

    return _Operation(flat), of_results


class _Operation:
    """A function of arrays of fixed shapes. Its derivatives are such functions too."""

    def __init__(self, flat: Flat) -> None:
        self._flat, self._versions = flat, Versions()
        self._derivatives: dict[Any, _Operation] = {}

    def __call__(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        def body(params: list[Item]) -> list[Item]:
            return [it._item for it in self._flat([Array._of(it) for it in params])]

        arrays = [it.numpy(force=True) for it in tensors]
        layouts = tuple((it.dtype.name, it.shape) for it in arrays)
        if layouts not in self._versions:
            self._versions.add(layouts, Compiled(Traced.general(body, layouts)), None)
        device = next((it.device for it in tensors if not it.is_cpu), "cpu")
        return tuple(
            torch.from_numpy(it).to(device) for it in self._versions[layouts][0].numpy(arrays)
        )

    def derivative(
        self, count: int, by: tuple[int, ...], of: tuple[int, ...] | None
    ) -> "_Operation":
        """It takes `count` arguments and then the cotangents of the results at `of` or, without
        those, the tangents of the arguments at `by`."""

        def flat(arrays: list[Array]) -> list[Array]:
            def partial(*chosen: Array) -> list[Array]:
                free = dict(zip(by, chosen, strict=True))
                results = self._flat([free.get(*pair) for pair in enumerate(arrays[:count])])
                return results if of is None else [results[i] for i in of]

            primals, seeds = [arrays[i] for i in by], arrays[count:]
            return list(
                jvp(partial, primals, seeds)[1] if of is None else vjp(partial, *primals)[1](seeds)
            )

        return self._derivatives.setdefault((by, of), _Operation(flat))


def _present(tensors: Sequence[Any]) -> tuple[int, ...]:
    return tuple(i for i, it in enumerate(tensors) if it is not None)


def _is_inexact(x: torch.Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


class _Apply(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(operation: _Operation, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return operation(tensors)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        context.operation = inputs[0]
        context.save_for_backward(*inputs[1:])
        context.save_for_forward(*inputs[1:])
        context.mark_non_differentiable(*(it for it in output if not _is_inexact(it)))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        tensors, of = context.saved_tensors, _present(cotangents)
        by = tuple(i for i, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed)
        pullback = context.operation.derivative(len(tensors), by, of)
        results = _Apply.apply(pullback, *tensors, *(cotangents[i] for i in of)) if of else ()
        gradients = dict(zip(by, results, strict=False))
        return None, *map(gradients.get, range(len(tensors)))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        tensors, by = context.saved_tensors, _present(tangents)
        pushforward = context.operation.derivative(len(tensors), by, None)
        results = _Apply.apply(pushforward, *tensors, *(tangents[i] for i in by))
        return tuple(it if _is_inexact(it) else None for it in results)
