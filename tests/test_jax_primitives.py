"""Each translated primitive against JAX: values and derivatives, on each dtype and edge value."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jax.config.update("jax_enable_x64", True)

from jax_cases import CASES  # noqa: E402

import anabranch.jax as abj  # noqa: E402
from anabranch.jax._translate import RULES  # noqa: E402

jnp, lax = jax.numpy, jax.lax
pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")

# XLA's optimiser takes most of the time, and is no part of what a primitive means.
QUICKLY = {"xla_backend_optimization_level": 0}


def is_inexact(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


def accepted(case, function):
    """The operands for each dtype on which JAX defines the case."""
    found = {}
    for dtype in case.dtypes:
        try:
            function.trace(*(operands := case.operands(dtype)))
        except (TypeError, ValueError):
            continue
        found[dtype.name] = operands
    return found


def primitives_of(jaxpr):
    inner = jax.extend.core.subjaxprs(jaxpr)
    return {eqn.primitive.name for eqn in jaxpr.eqns}.union(*map(primitives_of, inner))


def weighted_sum(function):
    """A real scalar, to which each element of the results adds with a weight of its own."""

    def loss(xs):
        total, ys = 0.0, function(*xs)
        for y in filter(is_inexact, jax.tree.leaves(ys)):
            weights = np.resize([1, -2, 0.5], y.shape) * (1 + 0.5j if y.dtype.kind == "c" else 1)
            terms = lax.mul(y, weights.astype(y.dtype))
            terms = lax.real(terms) if y.dtype.kind == "c" else terms
            total = lax.add(
                total, lax.reduce_sum(lax.convert_element_type(terms, float), range(y.ndim))
            )
        return total, ys

    return jax.jit(loss)


def differences(case, ours, theirs, operands, is_value):
    theirs = np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if is_inexact(ours):
        eps = max(float(jnp.finfo(x.dtype).eps) for x in [ours, *operands] if is_inexact(x))
        tolerance = eps * (4 if eps > 1e-4 else 32 * case.slack)
        a, b = (x.astype(complex if x.dtype.kind == "c" else float) for x in (ours, theirs))
        same = np.isclose(a, b, tolerance, tolerance / 8, equal_nan=True)
        if a.dtype.kind == "c":
            # Which infinity or NaN a complex pole gives is left open.
            same |= ~np.isfinite(a) & ~np.isfinite(b)
        elif is_value and case.signed_zeros:
            same &= (a != 0) | (b != 0) | (np.signbit(a) == np.signbit(b))
    else:
        same = ours == theirs
    aligned = [x for x in operands if x.shape == ours.shape]
    return [
        f"{ours[at]} for {theirs[at]} at {[x[at].item() for x in aligned] or list(map(int, at))}"
        for at in map(tuple, np.argwhere(~same))
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.primitive} {case.label}".strip())
def test_a_primitive_gives_what_it_gives_in_jax(case):
    function = jax.jit(case.function)
    loss = weighted_sum(function)
    operands = accepted(case, function)
    assert case.primitive in primitives_of(
        function.trace(*next(iter(operands.values()))).jaxpr.jaxpr
    )
    varied = [name for name, xs in operands.items() if case.derivative and is_inexact(xs[0])]

    def everything(grad):
        slopes = grad(loss, has_aux=True)
        return lambda operands: {
            "value": {name: function(*xs) for name, xs in operands.items()},
            "derivative": {name: slopes(operands[name]) for name in varied},
        }

    theirs = jax.jit(everything(jax.grad), compiler_options=QUICKLY)(operands)
    ours = abj.jit(everything(abj.grad))(operands)
    wrong = []
    for (path, a), b in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True):
        with np.errstate(all="ignore"):
            found = differences(case, a, b, operands[path[1].key], path[0].key == "value")
        if found:
            wrong.append(
                f"{jax.tree_util.keystr(path)}, {len(found)} times: {'; '.join(found[:6])}"
            )
    assert not wrong, "\n".join(wrong)


def test_each_rule_has_a_case():
    # No public function leaves these in a jaxpr on one device. The last is in each derivative.
    internal = {"call", "closed_call", "eval_jaxpr", "empty2", "reshard", "anabranch_call"}
    # Those of effects, named axes and other generators are in test_jax_ecosystem.py.
    modules = "_axes", "_callbacks", "_eigenvalues", "_reflectors"
    internal |= {name for name, it in RULES.items() if it.function.__module__.endswith(modules)}
    internal |= {"iota_2x32_shape"}
    newer = (
        {"log2", "one_minus_square", "call_hi_primitive"}
        if jax.__version_info__ < (0, 11)
        else set()
    )
    assert set(RULES) - {case.primitive for case in CASES} <= internal | newer
