"""Python's built-in functions, and the table of all the library functions that can be called."""

import ast
import cmath
import functools
import heapq
import math
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import elementwise
from anabranch._njit import (
    arrays,
    calls,
    flow,
    generator,
    hashing,
    iteration,
    lists,
    methods,
    ndarrays,
    numbers,
    operators,
    parallel,
    prelude,
    recipes,
    samplers,
    tables,
    text,
)
from anabranch._njit.frames import present
from anabranch._njit.operators import as_number, operate
from anabranch._njit.run import refuse, require
from anabranch._njit.values import (
    COMPLEX,
    FLOAT,
    ListRef,
    Scalar,
    View,
    is_number,
    scalar,
    type_of,
)

Function = Callable[..., Any]


def _float(x: Any = 0.0) -> Any:
    if isinstance(x, str):
        return numbers.known(float, x)
    if type_of(as_number(x))[0].kind == "c":
        refuse("a complex number where a float is needed", "take its .real, or use cmath")
    return numbers.convert(as_number(x), FLOAT, True)


def _complex(real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return numbers.convert(as_number(real), COMPLEX, True)
    parts = [operators.as_array(_float(it)) for it in (real, imag)]
    return scalar(elementwise("complex", *parts)._item, COMPLEX, True)


def _extreme(is_greatest: bool, *args: Any, key: Any = None) -> Any:
    values = args[0] if len(args) == 1 else args
    values = (
        iteration.in_any_order(values)
        if key is None or type(values) is tables.Dict
        else iteration.over(values)
    )
    if key is not None or not (isinstance(values, tuple) and values):
        return present(calls.call(prelude.best, values, key, is_greatest))

    def better(a: Any, b: Any) -> Any:
        if is_number(a) and is_number(b):
            return numbers.extreme(a, b, greatest=is_greatest)
        wins = operators.compare(ast.Gt() if is_greatest else ast.Lt(), b, a)
        return flow.choose(operators.truth(wins), lambda: b, lambda: a)

    return functools.reduce(better, values)


def _round(x: Any, ndigits: Any = None) -> Any:
    if not isinstance(x := as_number(x), Scalar):
        return numbers.known(round, x, ndigits)
    if ndigits is None:
        return _rounded("rint", x)
    rounded = ndarrays.through_arrays(anp.round, x, ndigits)
    return methods.python_number(rounded) if x.weak else rounded


def _rounded(name: str, x: Any) -> Any:
    is_whole = type_of(x := as_number(x))[0].kind in "biu"
    return numbers.truncated(x if is_whole else operators.ufunc(name, _float(x)))


def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operate("power", base, exp)
    return calls.call(prelude.modular_power, base, exp, mod)


def _type(x: Any) -> Any:
    if is_number(x):
        dtype, is_weak = type_of(x)
        return type(dtype.type(0).item()) if is_weak else dtype.type
    kinds: dict[type, type] = {
        View: np.ndarray,
        ListRef: list,
        iteration.Range: range,
        tables.Dict: dict,
        tables.Set: set,
    }
    return next((kinds[it] for it in type(x).__mro__ if it in kinds), type(x))


def _listed(x: Any = ()) -> Any:
    if isinstance(x, View) and x.ndim == 1:
        return lists.of_array(arrays.read(x), False)
    return lists.copied(x) if isinstance(x, ListRef) else calls.call(prelude.listed, x)


def _dict(x: Any = ()) -> Any:
    return calls.call(
        hashing.dict_of, calls.call(hashing.items, x) if type(x) is tables.Dict else x
    )


def _sorted(x: Any, *, key: Any = None, reverse: Any = False) -> Any:
    x = iteration.in_any_order(x) if key is None else x
    return calls.call(prelude.in_order, x, key=key, reverse=reverse)


def _real(name: str, *args: Any) -> Any:
    """A function of `math`, which raises where NumPy's gives a NaN or an infinity."""
    xs = [_float(x) for x in args]
    if not any(isinstance(x, Scalar) for x in xs):
        return numbers.known(getattr(math, name), *xs)
    if name == "log" and len(xs) == 2:
        return operate("divide", _real(name, xs[0]), _real(name, xs[1]))
    if name in _DOMAINS:
        is_outside = numbers.operate(_DOMAINS[name][0], xs[0], _DOMAINS[name][1])
        require(numbers.negation(is_outside), ValueError, "math domain error")
    arguments = [operators.as_array(x) for x in xs]
    function = getattr(anp, name)
    array = functools.reduce(function, arguments) if name == "hypot" else function(*arguments)
    result = scalar(array._item, array.dtype, True)
    if name in _CHECKED:
        numbers.require_finite(result, xs, ValueError, "math domain error")
    return result


# fmt: off
_DOMAINS = {
    "sqrt": ("less", 0.0), "log": ("less_equal", 0.0), "log2": ("less_equal", 0.0),
    "log10": ("less_equal", 0.0), "log1p": ("less_equal", -1.0),
}
"""The comparison that holds outside each function's domain."""
_CHECKED = {
    "acos", "acosh", "asin", "atanh", "cosh", "exp", "expm1", "fmod", "lgamma", "pow", "sinh",
}
_TOTAL = {
    "asinh", "atan", "atan2", "copysign", "cos", "erf", "erfc", "fabs", "hypot", "isfinite",
    "isinf", "isnan", "sin", "tan", "tanh",
}
_OF_COMPLEX = {"cos", "cosh", "exp", "log", "sin", "sinh", "sqrt", "tan", "tanh"}
# fmt: on


def _of_complex(name: str, z: Any) -> Any:
    return methods.python_number(ndarrays.through_arrays(getattr(anp, name), _complex(z)))


def _gamma(x: Any) -> Any:
    x = _float(x)
    is_odd = operate("equal", operate("remainder", operators.ufunc("floor", x), 2.0), 1.0)
    size = _real("exp", _real("lgamma", x))
    is_negative = numbers.both(operate("less", x, 0.0), numbers.truth(is_odd))
    return numbers.select(is_negative, operate("negative", size), size)


def _unchanged(function: Any = None, *_: Any, **__: Any) -> Any:
    """A decorator that compiles, on a function that is being converted anyway."""
    return function if hasattr(function, "is_local") else calls.Native(_unchanged)


@functools.cache
def _table() -> dict[Any, Any]:
    partial = functools.partial
    native: dict[Any, Function] = {
        **ndarrays.counterparts(),
        abs: partial(operate, "absolute"),
        bool: lambda x=False: operators.truth(x),
        complex: _complex,
        divmod: lambda a, b: (operate("floor_divide", a, b), operate("remainder", a, b)),
        enumerate: iteration.enumerated,
        float: _float,
        int: lambda x=0: numbers.truncated(as_number(x)),
        isinstance: lambda x, kinds: issubclass(_type(x), kinds),
        len: iteration.length,
        dict: _dict,
        set: lambda x=(): calls.call(hashing.set_of, iteration.in_any_order(x)),
        sorted: _sorted,
        list: _listed,
        max: partial(_extreme, True),
        min: partial(_extreme, False),
        pow: _power,
        print: text.show,
        range: iteration.Range.of,
        reversed: iteration.backwards,
        round: _round,
        slice: slice,
        tuple: lambda x=(): tuple(iteration.known(x)),
        type: _type,
        zip: iteration.zipped,
        math.degrees: lambda x: operate("multiply", _float(x), 180 / math.pi),
        math.radians: lambda x: operate("multiply", _float(x), math.pi / 180),
        math.gamma: _gamma,
        **({math.cbrt: partial(_real, "cbrt")} if sys.version_info >= (3, 11) else {}),
        math.floor: partial(_rounded, "floor"),
        math.ceil: partial(_rounded, "ceil"),
        math.trunc: lambda x: numbers.truncated(as_number(x)),
        cmath.phase: partial(_of_complex, "angle"),
        np.random.seed: generator.seed,
        **{getattr(math, it): partial(_real, it) for it in (*_DOMAINS, *_CHECKED, *_TOTAL)},
        **{getattr(cmath, it): partial(_of_complex, it) for it in _OF_COMPLEX},
        **{
            it: it
            for it in (np.dtype, np.finfo, np.iinfo, tables.hashed, tables.new_table, tables.parts)
        },
        **{it: it for it in (generator.next_double, generator.next_word, generator.swap_spare)},
    }
    converted = {
        all: prelude.all_of,
        any: prelude.any_of,
        sum: prelude.total,
        **{getattr(np, it): getattr(recipes, it) for it in dir(recipes) if it in np.__all__},
        **{
            getattr(math, it): getattr(prelude, it)
            for it in ("factorial", "gcd", "isclose", "isqrt")
        },
        **{getattr(heapq, it): getattr(prelude, it) for it in dir(prelude) if it[:4] == "heap"},
        **{
            getattr(np.random, it): getattr(samplers, it)
            for it in dir(samplers)
            if it in np.random.__all__
        },
    }
    return {key: calls.Native(it) for key, it in native.items()} | converted


def prepare() -> None:
    _table()


def counterpart(function: Any) -> Any:
    """What to call in place of a library's function, if it is one that is supported."""
    name = getattr(function, "__name__", None)
    if name in ("njit", "jit") and function.__module__.startswith(("numba.", "anabranch._njit")):
        return calls.Native(_unchanged)
    if numba := sys.modules.get("numba"):
        if function is numba.prange:
            return calls.Native(parallel.ParallelRange.of)
        if function is getattr(sys.modules.get("numba.typed"), "List", None):
            return _table()[list]
    return _table().get(function) if isinstance(function, Hashable) else None
