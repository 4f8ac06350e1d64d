"""The part of the package that needs NumPy."""

from anabranch._control import check, cond, device, fori_loop, map, scan, switch, while_loop
from anabranch._core import Array
from anabranch._derivatives import (
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from anabranch._state import List, Variable
from anabranch._transforms import export, jit, vmap
from anabranch._tree import tree_map

# fmt: off
__all__ = [
    "Array", "List", "Variable", "check", "cond", "custom_vjp", "device", "export", "fori_loop",
    "grad", "hessian", "jacobian", "jit", "jvp", "map", "scan", "stop_gradient", "switch",
    "tree_map", "value_and_grad", "vjp", "vmap", "while_loop",
]
# fmt: on
