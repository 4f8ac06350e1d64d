"""Functions with derivatives of the user's own."""

import functools
import inspect
import threading
from collections.abc import Sequence
from typing import Any

from anabranch import _tree
from anabranch import numpy as anp
from anabranch._core import Array
from anabranch._derivatives import stop_gradient, tangents_like, vjp
from anabranch._native import Item, Tracer
from anabranch._state import Form, items
from anabranch._transforms import Function


class _PerThread(threading.local):
    depth = 0

    def __reduce__(self) -> Any:
        return _PerThread, ()


_transposing = _PerThread()
"""How many of the open derivatives only turn a forward rule into a backward one."""


class custom_vjp:
    """A function whose derivative `defvjp` gives.

    It is an error if its result depends on a differentiated value that is not an argument.
    """

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self._fun, self._fixed = fun, sorted(nondiff_argnums)
        self._rules: tuple[Function, Function] | None = None
        self._calls = _PerThread()

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd` gives the result and what `bwd` needs. `bwd` takes the arguments that are not
        differentiated, that, and the result's cotangent. It gives one for each other argument."""
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if kwargs.keys() & bound.kwargs.keys():
                raise TypeError("a custom_vjp function cannot take keyword-only arguments")
            args = bound.args
        # The rules may call this function. Each level of that serves one order of derivative.
        depth = self._calls.depth
        if Tracer.derivative_order() - _transposing.depth <= depth:
            return self._fun(*args)
        if self._rules is None:
            raise TypeError("a custom_vjp function is differentiated before its defvjp is called")
        self._calls.depth = depth + 1
        try:
            return self._with_rules(*self._rules, args)
        finally:
            self._calls.depth = depth

    def _with_rules(self, fwd: Function, bwd: Function, args: Sequence[Any]) -> Any:
        xs = Form([arg for i, arg in enumerate(args) if i not in self._fixed])
        inputs = Tracer.custom_inputs(items(xs.leaves))
        free = xs.take(list(inputs))
        fixed = {
            i: stop_gradient(args[i]) if isinstance(args[i], Array) else args[i]
            for i in self._fixed
        }
        rest = iter(free)
        value, saved = fwd(*(fixed[i] if i in fixed else next(rest) for i in range(len(args))))
        ys = Form(value)

        def backward(cotangents: list[Item]) -> list[Item]:
            given = bwd(*fixed.values(), saved, ys.take(cotangents))
            if not isinstance(given, tuple | list) or len(given) != len(free):
                raise TypeError(f"the backward function must return a tuple of {len(free)} values")
            pairs = zip(free, given, strict=True)
            full = [_tree.tree_map(anp.zeros_like, x) if dx is None else dx for x, dx in pairs]
            return tangents_like(xs, full, "the arguments")

        return ys.take(Tracer.custom_vjp(items(ys.leaves), inputs, backward))


class custom_jvp:
    """A function whose derivative `defjvp` gives, in both modes.

    It is an error if its result depends on a differentiated value that is not an argument.
    """

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self._reversed = custom_vjp(fun, nondiff_argnums)
        self._rule: Function | None = None
        self._reversed.defvjp(self._forward, self._backward)

    def defjvp(self, rule: Function) -> Function:
        """`rule` takes the arguments that are not differentiated, a tuple of the others, and one of
        their tangents. It gives the result and its tangent, which is linear in those."""
        self._rule = rule
        return rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._reversed(*args, **kwargs)

    def _both(self, fixed: Sequence[Any], primals: Any, tangents: Any) -> Any:
        if self._rule is None:
            raise TypeError("a custom_jvp function is differentiated before its defjvp is called")
        both = self._rule(*fixed, primals, tangents)
        if not isinstance(both, tuple | list) or len(both) != 2:
            raise TypeError("the rule given to defjvp must return a pair: (result, tangent)")
        return both

    def _forward(self, *args: Any) -> Any:
        fixed = self._reversed._fixed
        primals = tuple(arg for i, arg in enumerate(args) if i not in fixed)
        zeros = _tree.tree_map(anp.zeros_like, primals)
        return self._both([args[i] for i in fixed], primals, zeros)[0], primals

    def _backward(self, *args: Any) -> Any:
        *fixed, primals, cotangent = args
        zeros = _tree.tree_map(anp.zeros_like, primals)
        _transposing.depth += 1
        try:
            return vjp(lambda *ts: self._both(fixed, primals, ts)[1], *zeros)[1](cotangent)
        finally:
            _transposing.depth -= 1
