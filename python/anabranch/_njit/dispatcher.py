"""The function that `njit` gives: its compiled versions, and what happens around each call."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from anabranch._core import Array, asarray
from anabranch._native import Compiled, Error, Item, Traced, Tracer
from anabranch._njit import boundary, calls, generator, heap, library, source
from anabranch._njit.boundary import Arguments, Exports, Outcome
from anabranch._njit.outside import Again, Outside
from anabranch._njit.run import Conversion, DeadEnd, Failures, UnsupportedError, refuse, run
from anabranch._njit.values import ListRef, View
from anabranch._pickling import named_like
from anabranch._state import Form
from anabranch._transforms import MAX_COMPILED

Function = Callable[..., Any]
Dims = tuple[int | None, ...]

SHORT_ROW, MANY_ROWS = 4, 16
"""Many short rows are coordinates, which code for their exact length keeps in registers."""

_OPTIONS = {
    "boundscheck",
    "cache",
    "debug",
    "fastmath",
    "forceinline",
    "inline",
    "nogil",
    "parallel",
}
"""Numba's options that change nothing here."""
_NATIVE_ERRORS = {"out of range": IndexError, "division by zero": ZeroDivisionError}


def njit(function: Any = None, **options: Any) -> Any:
    """Compiles plain Python over NumPy arrays, as `numba.njit` does, and lets it be differentiated.

    The results are CPython's, and so is what the caller sees in the arguments afterwards. What
    cannot be done so is an error that names the line.
    """
    if unknown := options.keys() - _OPTIONS - {"nopython"}:
        raise TypeError(f"njit has no option {min(unknown)}")
    if np.__version__.startswith("1."):
        raise ImportError("njit gives numbers the dtypes that NumPy 2 does, and needs that version")
    if function is None:
        return functools.partial(njit, **options)
    function = calls.undecorated(function)
    if not isinstance(function, FunctionType):
        raise TypeError(f"njit takes a Python function, and no signature; got {function!r:.60}")
    return Dispatcher(function)


class Dispatcher:
    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function, updated=())
        self.py_func = function
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._versions: dict[Any, list[_Version]] = {}
        # The source is read now, while the file is as it was imported.
        self._code = source.code_of(function)
        library.prepare()

    @property
    def compilations(self) -> int:
        """How many versions it holds."""
        return sum(map(len, self._versions.values()))

    def explain(self) -> list[str]:
        """What is off the fast path in the calls so far, where and why."""
        return Compiled.explain([it.code for all in self._versions.values() for it in all])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self.py_func.__code__.co_argcount:
            self._signature.bind(*args, **kwargs)
        call = _Call(self, args, kwargs)
        if Tracer.is_tracing():
            return call.traced()
        versions = self._versions.get(call.key, [])
        for version in versions:
            if version.admits(call):
                return version.run(call)
        versions = [it for it in versions if it.outside.is_current()]
        version = _Version(call, is_general=bool(versions))
        for key in list(self._versions)[: 1 - MAX_COMPILED]:
            self._versions.pop(key, None)
        self._versions[call.key] = [*versions, version]
        return version.run(call)

    def __get__(self, instance: Any, owner: Any = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        is_named = named_like(self.py_func) is self
        return self.py_func.__qualname__ if is_named else (njit, (self.py_func,))

    def __repr__(self) -> str:
        return f"njit({self.py_func!r})"


class _Call:
    def __init__(self, function: Dispatcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.arguments = Arguments((*args, *kwargs.values()))
        self.key = self.arguments.key, tuple(kwargs)

    def completed(self, outside: Outside) -> Arguments:
        """The arguments, then the arrays from outside, and then the generator's state."""
        if not outside.arrays and not outside.draws:
            return self.arguments
        state = [_generator_state()] if outside.draws else []
        return Arguments((*self.args, *self.kwargs.values(), *outside.arrays, *state))

    @contextlib.contextmanager
    def converted(
        self, conversion: Conversion, arguments: Arguments, params: list[Item], is_seeded: bool
    ) -> Iterator[tuple[Any, list[Any], list[int]]]:
        """Traces the function. Gives its result, its arguments, and which of those it writes."""
        function, outside, made = self.function.py_func, conversion.outside, list[Any]()
        with run.of(conversion):
            run.place = function.__code__.co_filename, function.__code__.co_firstlineno
            leaves = map(Array._of, params)
            values = [boundary.received(key, leaves, made) for key in arguments.key]
            cells = (
                generator.Generator.at(*values.pop(), is_seeded=is_seeded)
                if outside.draws
                else None
            )
            count = len(self.args) + len(self.kwargs)
            outside.begin(values[count:], cells)
            named = dict(zip(self.kwargs, values[len(self.args) : count], strict=True))
            before = [heap.read(it.cell) if isinstance(it, View | ListRef) else None for it in made]
            try:
                result = calls.enter(self.function._code, function, values[: len(self.args)], named)
            except DeadEnd:
                yield None, made, []
                return
            written = [i for i, it in enumerate(made) if boundary.is_changed(it, before[i])]
            yield result, made, written

    def traced(self) -> Any:
        """Makes the function part of the transformation around it."""
        outside, form = Outside(), Form()
        written: list[Array] = []

        def body(params: list[Item]) -> list[Item]:
            with self.converted(Conversion(outside), arguments, params, False) as outcome:
                result, made, changed = outcome
                written[:] = [arguments.given[i] for i in changed]
                if not all(isinstance(it, Array) for it in written):
                    refuse(
                        "writing to the caller's NumPy array or list inside jit, grad or vmap",
                        "write to a .copy(), or pass an array of anabranch.numpy",
                    )
                return form.flatten(boundary.traced((result, tuple(made[i] for i in changed))))

        while True:
            arguments = self.completed(outside)
            items = [asarray(it)._item for it in arguments.arrays]
            with contextlib.suppress(Again):
                result, contents = form.take(Traced(body, items)(items))
                break
        for given, content in zip(written, contents, strict=True):
            given._item = content._item
        return result


def _generator_state() -> tuple[Any, ...]:
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise UnsupportedError("njit needs np.random to have its usual generator, MT19937")
    words = state["state"]
    return words["key"], words["pos"], bool(state["has_gauss"]), state["gauss"]


def _dims(array: Any, is_general: bool) -> Dims:
    shape = np.shape(array)
    has_short_rows = len(shape) > 1 and shape[-1] <= SHORT_ROW and shape[0] > MANY_ROWS
    return (
        (*[None] * (len(shape) - 1), shape[-1])
        if has_short_rows and not is_general
        else (None,) * len(shape)
    )


class _Version:
    """The code for some dtypes and ranks."""

    def __init__(self, call: _Call, is_general: bool) -> None:
        self.outside = Outside()
        while True:
            with contextlib.suppress(Again):
                self.code = Compiled(self._trace(call, is_general), rounds_each_step=True)
                break
        self.outside.begin([], None)

    def _trace(self, call: _Call, is_general: bool) -> Traced:
        arguments, conversion = call.completed(self.outside), Conversion(self.outside)

        def body(params: list[Item]) -> list[Item]:
            with call.converted(conversion, arguments, params, True) as (result, made, written):
                exports = Exports(made)
                self._written, self._updates = written, [exports.update(i) for i in written]
                self._result = exports.of(result)
                self._state = self.outside.draws and exports.of(self.outside.generator().state())
                return [it._item for it in exports.arrays]

        arrays = [np.asarray(it) if type(it) is not int else np.int64(0) for it in arguments.arrays]
        layouts = [(it.dtype.name, _dims(it, is_general)) for it in arrays]
        self._rows = [(i, dims[-1]) for i, (_, dims) in enumerate(layouts) if dims and dims[-1]]
        self._key, traced = arguments.key, Traced.general(body, layouts)
        self._failures, self._can_repeat = conversion.failures, conversion.can_repeat
        return traced

    def admits(self, call: _Call) -> bool:
        if not self.outside.is_current():
            return False
        arguments = call.completed(self.outside) if self.outside.arrays else call.arguments
        is_alike = not self.outside.arrays or arguments.key == self._key
        return is_alike and all(arguments.arrays[i].shape[-1] == size for i, size in self._rows)

    def run(self, call: _Call) -> Any:
        arguments, function = call.completed(self.outside), call.function.py_func
        if self._written:
            place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
            boundary.require_apart(arguments.given, self._written, f"{place}: {function.__name__}")
        try:
            outcome = Outcome(arguments.given, self.code.numpy(arguments.arrays))
        except Error as error:
            raise self._exception(call, error) from None
        for update in self._updates:
            update(outcome)
        if self._state:
            state: Any = "MT19937", *self._state(outcome)
            np.random.set_state(state)
        return self._result(outcome)

    def _exception(self, call: _Call, error: Error) -> BaseException:
        exception = _python_exception(error, self._failures)
        is_pythons = not isinstance(
            exception, UnsupportedError | OverflowError | MemoryError | Error
        )
        if self._written:
            # A run that fails gives nothing, so only CPython can make the writes that came first.
            if (
                is_pythons
                and self._can_repeat
                and not any(isinstance(it, Array) for it in call.arguments.given)
            ):
                with (
                    np.errstate(
                        all="ignore",
                        divide="raise" if isinstance(exception, ZeroDivisionError) else "ignore",
                    ),
                    contextlib.suppress(Exception),
                ):
                    call.function.py_func(*call.args, **call.kwargs)
            else:
                _note(exception, "njit has left the arguments as they were before the call")
        return exception


def _note(exception: BaseException, text: str) -> None:
    exception.__dict__.setdefault("__notes__", []).append(text)


def _python_exception(error: Error, failures: Failures) -> BaseException:
    text = str(error)
    if found := max((it for it in failures if it in text), key=len, default=None):
        kind, args = failures[found]
        rest = text[text.index(found) + len(found) :]
        if args is None:
            return kind(f"{error.node}: {found.removeprefix(f'{kind.__name__}: ')}{rest}")
        data = re.findall(r"\[([^][]*)\]", rest.partition("\n")[0])
        try:
            exception = kind(*args(data))
        except ValueError:
            exception = kind(found + rest)
        _note(exception, f"raised at {error.node}")
        return exception
    if error.code == "ResourceExhausted":
        return MemoryError(text)
    if error.code != "InvalidArgument":
        return error
    return next((it for key, it in _NATIVE_ERRORS.items() if re.search(key, text)), ValueError)(
        text
    )
