"""The attributes and methods of arrays, lists, tuples and numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._njit import (
    arrays,
    calls,
    hashing,
    iteration,
    lists,
    ndarrays,
    numbers,
    operators,
    prelude,
)
from anabranch._njit.run import refuse, run
from anabranch._njit.tables import Dict, Set
from anabranch._njit.values import ListRef, Scalar, View, is_number, kind_name, scalar, type_of

Function = Callable[..., Any]


def python_number(x: Any) -> Any:
    """`x.item()`."""
    if not isinstance(x, Scalar):
        return x.item() if isinstance(x, np.generic) else x
    if x.dtype.kind in "iu":
        return numbers.integer(x)
    return numbers.convert(x, np.dtype(type(x.dtype.type(0).item())), True)


def _item(view: View) -> Any:
    return python_number(iteration.unpacked(iteration.elements(view), 1)[0])


def _tolist(view: View) -> ListRef:
    if view.ndim != 1:
        refuse("tolist() on other than a vector", "keep it as an array")
    return lists.of_array(arrays.read(view).astype(type(view.dtype.type(0).item())), True)


def _astype(view: View, dtype: Any, *, copy: bool = True) -> View:
    return ndarrays.array(view, dtype) if copy else ndarrays.asarray(view, dtype)


def _sort(view: View, *args: Any, **kwargs: Any) -> None:
    operators.store(view, ndarrays.OWN["sort"](view, *args, **kwargs))


def _pop(ref: ListRef, index: Any = -1) -> Any:
    is_last = not isinstance(index, Scalar) and index == -1
    return lists.pop_last(ref) if is_last else calls.call(prelude.pop, ref, index)


_OF_ARRAYS: dict[str, Function] = {
    "astype": _astype,
    "fill": lambda view, value: operators.set_item(view, ..., operators.as_number(value)),
    "flatten": lambda view: ndarrays.reshape(ndarrays.array(view), -1),
    "item": _item,
    "sort": _sort,
    "tolist": _tolist,
}
# fmt: off
_AS_FUNCTIONS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "conj", "conjugate", "copy", "cumprod",
    "cumsum", "diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat",
    "reshape", "round", "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace",
    "transpose", "var",
}
# fmt: on
_PROPERTIES: dict[str, Function] = {
    "shape": lambda view: view.shape,
    "ndim": lambda view: view.ndim,
    "dtype": lambda view: view.dtype,
    "itemsize": lambda view: view.dtype.itemsize,
    "size": lambda view: arrays.size_of(view.shape),
    "T": ndarrays.transpose,
    "flat": iteration.elements,
    "real": lambda view: calls.call(np.real, view) if view.dtype.kind == "c" else view,
    "imag": lambda view: calls.call(np.imag, view),
}
_OF_LISTS: dict[str, Function] = {"append": lists.append, "pop": _pop, "clear": lists.clear}
_OF_DICTS = {"get", "items", "keys", "pop", "setdefault", "values"}
_OF_SETS = {"add", "discard", "remove"}
_IN_PRELUDE = {"count", "extend", "index", "insert", "remove", "reverse", "sort"}


def _part(x: Scalar, function: Function) -> Any:
    part = function(operators.as_array(x))
    return scalar(part._item, part.dtype, x.weak)


def _of_number(x: Any, name: str) -> Any:
    if name in ("real", "imag"):
        return _part(x, getattr(anp, name))
    if name == "conjugate":
        return calls.Native(_part, x, anp.conj)
    if name == "bit_length":
        return calls.Native(calls.call, prelude.bit_length, x)
    if name in ("item", "astype"):
        cast = ndarrays.cast
        return calls.Native(python_number if name == "item" else lambda x, to: cast(to, x), x)
    return {"dtype": type_of(x)[0], "shape": (), "ndim": 0, "size": 1}.get(name)


def attribute(owner: Any, name: str) -> Any:
    found = None
    if isinstance(owner, View):
        if name in _PROPERTIES:
            return _PROPERTIES[name](owner)
        if name in _OF_ARRAYS:
            return calls.Native(_OF_ARRAYS[name], owner)
        found = (
            calls.Native(calls.call, getattr(np, name), owner) if name in _AS_FUNCTIONS else None
        )
    elif isinstance(owner, ListRef) and name in _OF_LISTS:
        return calls.Native(_OF_LISTS[name], owner)
    elif isinstance(owner, Dict):
        if name in (_OF_SETS if isinstance(owner, Set) else _OF_DICTS):
            return calls.Native(calls.call, getattr(hashing, name), owner)
    elif isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return getattr(owner, name)
    elif isinstance(owner, ListRef | tuple):
        function = (
            list if name == "copy" else getattr(prelude, name) if name in _IN_PRELUDE else None
        )
        found = function and calls.Native(calls.call, function, owner)
    elif is_number(owner):
        is_known = not isinstance(owner, Scalar) and name in ("real", "imag")
        found = getattr(owner, name) if is_known else _of_number(owner, name)
    elif hasattr(owner, name) and (
        isinstance(owner, iteration.Range) or not hasattr(owner, "is_local")
    ):
        return run.conversion.outside.attribute(owner, name)
    if found is None:
        refuse(f".{name} of {kind_name(owner)}", "compute it by a function that is supported")
    return found
