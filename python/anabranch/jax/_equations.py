"""What several modules ask of an equation."""

from typing import Any

from jax.extend import core


def alone(eqn: Any) -> Any:
    """The closed jaxpr that has only `eqn`, with a parameter for each operand."""
    operands, results = ([core.Var(var.aval) for var in it] for it in (eqn.invars, eqn.outvars))
    names = core.DebugInfo("anabranch", eqn.primitive.name, None, None)
    only = eqn.replace(invars=operands, outvars=results)
    return core.ClosedJaxpr(core.Jaxpr([], operands, results, [only], eqn.effects, names), [])


def signature(eqn: Any) -> Any:
    """Equal for equations that differ only in their operands' values."""
    return eqn.primitive, tuple(eqn.params.items()), tuple(var.aval for var in eqn.invars)


def scan_counts(eqn: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many of those that follow are state."""
    if "ft_in" not in eqn.params:
        return eqn.params["num_consts"], eqn.params["num_carry"]
    # JAX 0.11
    constants, state, _ = eqn.params["ft_in"].update(eqn.invars).unpack()
    return len(list(constants)), len(list(state))
