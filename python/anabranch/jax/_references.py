"""JAX's mutable arrays. A jaxpr here takes what each holds, and also gives what it then holds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jax._src import core
from jax._src.interpreters import pxla
from jax._src.state.types import AbstractRef

Call = Callable[[Sequence[Any]], list[Any]]


def is_reference(aval: Any) -> bool:
    return isinstance(aval, AbstractRef)


def without_own_references(jaxpr: Any) -> Any:
    """The jaxpr with plain arrays in place of the references that it makes."""
    makes_some = any(isinstance(it, core.InternalMutableArrayEffect) for it in jaxpr.effects)
    return pxla._discharge_internal_refs(jaxpr) if makes_some else jaxpr


@dataclasses.dataclass
class References:
    """Those that a function takes or closes over."""

    closed_over: Sequence[Any]
    """They follow the arguments."""
    results: Sequence[int | None]
    """For each argument that is a reference, the result that is its new content."""

    def around(self, call: Call) -> Call:
        def reading_and_writing(given: Sequence[Any]) -> list[Any]:
            pairs = list(zip([*given, *self.closed_over], self.results, strict=True))
            results = call([arg if at is None else arg[...] for arg, at in pairs])
            for reference, at in pairs:
                if at is not None:
                    reference[...] = results[at]
            return [result for at, result in enumerate(results) if at not in self.results]

        return reading_and_writing


def with_references_as_arrays(jaxpr: Any) -> tuple[Any, References | None]:
    if not any(is_reference(var.aval) for var in (*jaxpr.jaxpr.constvars, *jaxpr.jaxpr.invars)):
        return without_own_references(jaxpr), None
    jaxpr, results, mutation = pxla._discharge_refs(jaxpr)
    return jaxpr, References(mutation.in_mut, results)
