"""The rule for `eig`. It calls the routine that JAX calls, LAPACK's in SciPy.

Only that gives the eigenvalues in JAX's order, and the vectors with JAX's phases.
"""

import itertools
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
    batch = a.shape[:-2]

    def of_matrix(matrix: Any) -> list[Any] | None:
        if np.count_nonzero(np.isfinite(matrix)) < matrix.size:
            return None
        *values, left, right, failure = routine(matrix, *wanted, room)
        vectors = list(itertools.compress((left, right), wanted))
        if len(values) == 2:
            real, imaginary = values
            values, vectors = [real.astype(layouts[0][0])], [_paired(v, imaginary) for v in vectors]
            values[0].imag = imaginary
        return None if failure else values + vectors

    def decompose(arrays: list[Any]) -> list[Any]:
        if size and not batch and (found := of_matrix(arrays[0])):
            return found
        results = [np.full(shape, complex(np.nan, np.nan), dtype) for dtype, shape in layouts]
        for at in np.ndindex(batch) if size and batch else ():
            for result, value in zip(results, of_matrix(arrays[0][at]) or (), strict=False):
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
