"""The rule for `eig`. It calls the routine that JAX calls, LAPACK's in SciPy.

Only that gives the eigenvalues in JAX's order, and the vectors with JAX's phases.
"""

from typing import Any

import numpy as np

from anabranch._core import Array
from anabranch._native import Tracer
from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import rule
from anabranch.jax._types import layout_of


@rule("eig", derivative=jax_derivative)
def _eig(
    a: Any, *, eqn: Any, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool
) -> Any:
    from scipy.linalg import get_lapack_funcs

    layouts = [layout_of(var.aval) for var in eqn.outvars]
    wanted, size = (compute_left_eigenvectors, compute_right_eigenvectors), a.shape[-1]
    routine, ask = get_lapack_funcs(["geev", "geev_lwork"], dtype=a.dtype)
    room = int(ask(max(size, 1), *wanted)[0].real)
    places = list(np.ndindex(a.shape[:-2])) if size else []

    def decompose(arrays: list[Any]) -> list[Any]:
        results = [np.full(shape, complex(np.nan, np.nan), dtype) for dtype, shape in layouts]
        for at in places:
            if not np.isfinite(arrays[0][at]).all():
                continue
            *parts, left, right, failure = routine(arrays[0][at], *wanted, room)
            if failure:
                continue
            vectors = [it for it, is_wanted in zip((left, right), wanted, strict=True) if is_wanted]
            if len(parts) == 2:
                vectors = [_paired(it, parts[1]) for it in vectors]
                parts = [parts[0] + 1j * parts[1]]
            for result, value in zip(results, parts + vectors, strict=True):
                result[at] = value
        return results

    why = "Python, where SciPy's LAPACK finds the eigenvalues"
    results = Tracer.callback("eig", decompose, [a._item], layouts, acts=False, stands_in=why)
    return map(Array._of, results)


def _paired(columns: Any, imaginary: Any) -> Any:
    """The vectors of a conjugate pair of values come as a real and an imaginary column."""
    vectors, first = columns + 0j, np.flatnonzero(imaginary > 0)
    vectors[:, first] += 1j * columns[:, first + 1]
    vectors[:, first + 1] = vectors[:, first].conj()
    return vectors
