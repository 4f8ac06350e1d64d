"""Calls. A Python function is traced in place, and one of a library has its counterpart here."""

import functools
import inspect
import random
import sys
from types import FunctionType
from typing import Any

from anabranch import _source
from anabranch._njit import library, ndarrays, source, statements
from anabranch._njit.frames import Closure, Frame, present
from anabranch._njit.run import refuse, run
from anabranch._njit.values import kind_name

MAX_RECURSION = 8


class Native(functools.partial[Any]):
    """A function of this package, which takes the values of the conversion as they are."""

    is_local = True


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(function).__module__.startswith("numba."):
        # Numba's code checks no index, so it must not run where ours has failed.
        run.conversion.can_repeat = False
    function = library.counterpart(function) or undecorated(function)
    if isinstance(function, FunctionType) and _is_converted(function):
        return enter(source.code_of(function), function, args, kwargs)
    if isinstance(function, Closure):
        return _enter(function, args, kwargs)
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return function(*args, **kwargs)
    args, kwargs = tuple(map(present, args)), {key: present(it) for key, it in kwargs.items()}
    if isinstance(function, Native):
        return function(*args, **kwargs)
    if _is_traceable(function):
        return ndarrays.through_arrays(function, *args, **kwargs)
    name = getattr(function, "__name__", None) or kind_name(function)
    module = getattr(function, "__module__", None)
    if isinstance(getattr(function, "__self__", None), random.Random):
        refuse("the module random, which Numba and CPython seed differently", "use np.random")
    name = f"{module}.{name}" if module not in (None, "builtins") else name
    refuse(
        f"calling {name}", "write it as a Python function, or call it outside and pass the result"
    )


def undecorated(function: Any) -> Any:
    """The Python function under `njit`, ours or Numba's. Wrappers have copies of `py_func` too."""
    is_compiled = type(function).__module__.startswith(("numba.", "anabranch._njit."))
    return getattr(function, "py_func", function) if is_compiled else function


def _is_converted(function: FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    if package == "anabranch":
        return "converted_by_njit" in function.__globals__
    return package not in ("numpy", "scipy", "numba") and package not in sys.stdlib_module_names


def _is_traceable(function: Any) -> bool:
    """Whether it is one of anabranch's own, such as `ab.grad(f)`."""
    if isinstance(function, FunctionType):
        return _source.is_ours(function.__code__.co_filename)
    return callable(function) and type(function).__module__.startswith("anabranch.")


def enter(code: source.Code, function: FunctionType, args: Any, kwargs: dict[str, Any]) -> Any:
    defaults = {}
    if function.__defaults__ or function.__kwdefaults__:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        convert = run.conversion.outside.value
        defaults = {it.name: convert(it.default) for it in parameters if it.default is not it.empty}
    return _enter(Closure(code, function, defaults), args, kwargs)


def _enter(function: Closure, args: Any, kwargs: dict[str, Any]) -> Any:
    arguments = function.bound(args, kwargs)
    if run.path.count(function.code) >= MAX_RECURSION:
        refuse("recursion whose depth the run decides", "use a loop, with a list as its stack")
    with run.inside(run.site("call")), run.inside(function.code):
        frame = Frame(function.code, function.outer)
        for name, value in arguments.items():
            frame.store(name, value)
        return statements.Statements(frame).body()
