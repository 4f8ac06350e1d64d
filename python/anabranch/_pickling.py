"""A `jit` function that pickles. Its code stays behind, and each process compiles it once."""

import functools
import sys
import uuid
from collections.abc import Callable
from types import MethodType
from typing import Any

from anabranch._native import Compiled

Function = Callable[..., Any]

MAX_RECEIVED = 64
"""How many unpickled functions a process keeps compiled."""


class Jitted(functools.partial[Any]):
    """Calls `compiled`, which `remake` makes from the function that it wraps."""

    # Out of its dict, which `functools.wraps` copies to `grad`'s function and others.
    __slots__ = ("_identity", "_remake", "_source", "_versions")

    __wrapped__: Function

    def made_by(
        self, remake: Function, fun: Function, versions: Callable[[], list[Compiled]]
    ) -> "Jitted":
        functools.update_wrapper(self, fun, updated=())
        self._remake, self._identity, self._versions = remake, uuid.uuid4(), versions
        self._source: Function = functools.partial(_same, fun)
        return self

    def explain(self) -> list[str]:
        """What is off the fast path in the calls so far, where and why."""
        return Compiled.explain(self._versions())

    def profile(self) -> str:
        """Where the calls so far spent their time, if it was made with `profile=True`."""
        return Compiled.profile(self._versions())

    def placement(self) -> Any:
        """Each operation's device, and every transfer, in the calls so far."""
        return Compiled.placement(self._versions())

    def __get__(self, instance: Any, owner: Any = None) -> Function:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        fun = self.__wrapped__
        if isinstance(self._source, functools.partial) and named_like(fun) is self:
            # As a decorator this took the name of `fun`, so pickle needs another way to it.
            def source() -> Function:
                return fun

            source.__module__, source.__qualname__ = fun.__module__, f"{fun.__qualname__}._source"
            self._source = source
        return _receive, (self._identity, self._remake, self._source)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def named_like(fun: Function) -> Any:
    found: Any = sys.modules.get(getattr(fun, "__module__", ""))
    for name in getattr(fun, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def _same(fun: Function) -> Function:
    return fun


@functools.lru_cache(MAX_RECEIVED)
def _received(identity: uuid.UUID) -> list[Jitted]:
    return []


def _receive(identity: uuid.UUID, remake: Function, source: Function) -> Jitted:
    slot = _received(identity)
    if not slot:
        slot.append(remake(source()))
        slot[0]._identity, slot[0]._source = identity, source
    return slot[0]
