"""Rules for the QR factorisation in LAPACK's packed form, which Lineax solves with."""

from typing import Any

import jax
from jax import numpy as jnp

from anabranch.jax._derivatives import jax_derivative
from anabranch.jax._translate import in_jax, rule
from anabranch.jax._types import unsupported

_MAX_REFLECTORS = 64
"""Beyond this many, LAPACK's blocked routine repays calling JAX."""


def _check_count(count: int) -> None:
    if not 0 < count <= _MAX_REFLECTORS:
        raise unsupported(f"a packed QR factorisation with {count} reflectors")


@rule("geqrf", derivative=jax_derivative)
def _factorise(a: Any, *, eqn: Any) -> Any:
    def factorise(a: Any) -> Any:
        taus = jnp.zeros((*a.shape[:-2], count), a.dtype)
        columns, taus = jax.lax.fori_loop(0, count, _reflect, (a.mT, taus))
        return columns.mT, taus

    _check_count(count := min(a.shape[-2:]))
    return in_jax(factorise, eqn, [a])


def _reflect(k: Any, state: Any) -> Any:
    """Clears column `k` below the diagonal, and keeps the reflector's vector there."""
    columns, taus = state
    rows, column = jnp.arange(columns.shape[-1]), columns[..., k, :]
    head, rest = column[..., k, None], jnp.where(rows >= k, column, 0)
    is_clear = ((rows == k) | (rest == 0)).all(-1, keepdims=True) & (head.imag == 0)
    scale = jnp.where(is_clear, 1, abs(rest).max(-1, keepdims=True))
    size = scale * jnp.linalg.norm(rest / scale, axis=-1, keepdims=True)
    new_head = jnp.where(is_clear, head, -jnp.copysign(size, head.real).astype(head.dtype))
    tau = jnp.where(is_clear, 0, (new_head - head) / new_head)
    vector = jnp.where(rows == k, 1, jnp.where(is_clear, 0, rest / (head - new_head)))
    lower = jnp.where(rows >= k, columns, 0)
    along = (lower * vector.conj()[..., None, :]).sum(-1, keepdims=True) * tau.conj()[..., None]
    numbers = jnp.arange(columns.shape[-2])[:, None]
    own = jnp.where(rows == k, new_head, vector)[..., None, :]
    changed = jnp.where(numbers == k, own, columns - along * vector[..., None, :])
    return jnp.where((numbers >= k) & (rows >= k), changed, columns), taus.at[..., k].set(
        tau[..., 0]
    )


@rule("householder_product", derivative=jax_derivative)
def _multiply_out(a: Any, taus: Any, *, eqn: Any) -> Any:
    def product(a: Any, taus: Any) -> Any:
        identity = jnp.broadcast_to(jnp.eye(a.shape[-2], a.shape[-1], dtype=a.dtype), a.shape)
        return jax.lax.linalg.ormqr(a, taus, identity, left=True, transpose=False)

    _check_count(taus.shape[-1])
    return in_jax(product, eqn, [a, taus])[0]
