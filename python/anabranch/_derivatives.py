"""Derivatives of any order, in both modes."""

import functools
from collections.abc import Sequence
from typing import Any

from anabranch import _tree
from anabranch import numpy as anp
from anabranch._core import Array, Leaf, asarray, shape_tuple
from anabranch._dtypes import is_inexact, kind
from anabranch._native import Item, Tracer
from anabranch._state import Form, items, leaves
from anabranch._transforms import Argnums, Function, vmap


def by_arguments(
    fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any
) -> tuple[Function, Any]:
    """`fun` as a function of one tree, that of the chosen arguments, and that tree."""
    positions = shape_tuple(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"cannot differentiate by argument {argnums} of {len(args)}")
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"an argument is repeated in argnums {argnums}")

    def partial(chosen: Any) -> Any:
        full = list(args)
        for position, value in zip(
            positions, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            full[position] = value
        return fun(*full, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in positions)
    return partial, chosen


def _by(fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any) -> tuple[Function, Any]:
    partial, chosen = by_arguments(fun, argnums, args, kwargs)
    for x in leaves(chosen)[0]:
        if isinstance(x, Array) and not is_inexact(x.dtype):
            raise TypeError(f"cannot differentiate by a {x._item.type}; pass an array of floats")
    return partial, chosen


def split_aux(result: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux, the function must return a pair: (value, aux)")
    return result if has_aux else (result, None)


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The value of `fun`, a float scalar, and its gradient, from one run."""

    @functools.wraps(fun)
    def both(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _by(fun, argnums, args, kwargs)
        xs, y, aux = Form(chosen), Form(), Form()

        def body(params: list[Item]) -> tuple[list[Item], list[Item]]:
            value, extra = split_aux(partial(xs.take(params)), has_aux)
            return y.flatten(value), aux.flatten(extra)

        results = Tracer.derive(body, items(xs.leaves), None, False)
        value, extra = y.take(results), aux.take(results)
        return ((value, extra) if has_aux else value), xs.take(results)

    return both


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that gives a float scalar."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def tangents_like(form: Form, tree: Any, of: str) -> list[Item]:
    """A Python number takes the dtype of its primal, and an integer's tangent is ignored."""
    given = _tree.leaves_like(form.structure, tree, of)

    def converted(x: Any, tangent: Any) -> Any:
        if not isinstance(x, Array) or not is_inexact(x.dtype):
            return tangent if isinstance(tangent, Leaf) else asarray(0)
        tangent = asarray(tangent)
        return tangent.astype(x.dtype) if tangent._weak or x._weak else tangent

    return items(map(converted, form.leaves, given))


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """The result of `fun` at `primals`, and its derivative in the direction `tangents`."""
    xs, ys, aux = Form(tuple(primals)), Form(), Form()

    def body(params: list[Item]) -> tuple[list[Item], list[Item]]:
        value, extra = split_aux(fun(*xs.take(params)), has_aux)
        return ys.flatten(value), aux.flatten(extra)

    results = Tracer.derive(
        body, items(xs.leaves), tangents_like(xs, tuple(tangents), "the primal"), True
    )
    value, extra = ys.take(results), aux.take(results)
    return (value, ys.take(results), extra)[: 2 + has_aux]


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """The result of `fun`, and the map from its cotangent to those of `primals`.

    Under `jit`, in the same branch or body, the map reverses that run of `fun`. Elsewhere it
    computes `fun` again, without repeating its effects.
    """
    xs, ys, aux = Form(primals), Form(), Form()

    def body(params: list[Item]) -> list[Item]:
        value, extra = split_aux(fun(*xs.take(params)), has_aux)
        return ys.flatten(value) + aux.flatten(extra)

    def pull_back(cotangent: Any) -> Any:
        return xs.take(pullback(tangents_like(ys, cotangent, "the result")))

    results, pullback = Tracer.vjp(body, items(xs.leaves))
    return (ys.take(results), pull_back, aux.take(results))[: 2 + has_aux]


def jacobian(fun: Function, argnums: Argnums = 0) -> Function:
    """The derivative of each element of the result by each of the argument's, in that order."""

    @functools.wraps(fun)
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _by(fun, argnums, args, kwargs)
        value, pull_back = vjp(partial, chosen)
        ys, structure = _tree.flatten(value)
        if "c" in _kinds(ys) and "f" in _kinds(chosen):
            raise TypeError(
                "a Jacobian by real numbers needs a real result; take its two parts separately"
            )

        def rows(y: Array) -> Any:
            def row(position: Array) -> Any:
                seeds = [_one_hot(y, position) if it is y else anp.zeros_like(it) for it in ys]
                return pull_back(_tree.unflatten(structure, seeds))[0]

            stacked = vmap(row)(anp.arange(y.size))
            return _tree.tree_map(lambda dx: dx.reshape(y.shape + dx.shape[1:]), stacked)

        return _tree.unflatten(structure, [rows(y) for y in ys])

    return derivatives


jacrev = jacobian


def jacfwd(fun: Function, argnums: Argnums = 0) -> Function:
    """What `jacobian` gives, by forward mode, which is quicker if the argument is the smaller."""

    @functools.wraps(fun)
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = _by(fun, argnums, args, kwargs)
        xs, structure = leaves(chosen)
        if "c" in _kinds(xs):
            raise TypeError("jacfwd needs real arguments; take jacrev, or jvp in each direction")

        def columns(x: Array) -> Any:
            def column(position: Array) -> Any:
                seeds = [_one_hot(x, position) if it is x else anp.zeros_like(it) for it in xs]
                return jvp(partial, (chosen,), (_tree.unflatten(structure, seeds),))[1]

            stacked = vmap(column, out_axes=-1)(anp.arange(x.size))
            return _tree.tree_map(lambda dy: dy.reshape(dy.shape[:-1] + x.shape), stacked)

        # An array that is given twice is two arguments.
        xs = [Array._of(x._item, x._weak) for x in xs]
        return _tree.tree_map(lambda *by: _tree.unflatten(structure, by), *map(columns, xs))

    return derivatives


def _one_hot(model: Array, position: Array) -> Array:
    return (anp.arange(model.size) == position).astype(model.dtype).reshape(model.shape)


def _kinds(tree: Any) -> set[str]:
    return {kind(x.dtype) for x in leaves(tree)[0] if isinstance(x, Array)}


def hessian(fun: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives."""
    return jacobian(jacobian(fun, argnums), argnums)


def stop_gradient(x: Any) -> Any:
    """The same values, through which no derivative passes."""
    form = Form(x)
    return form.take([item.stop_gradient() for item in items(form.leaves)])
