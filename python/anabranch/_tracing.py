"""The part of the package that needs NumPy."""

from anabranch._control import check, cond, device, fori_loop, map, scan, switch, while_loop
from anabranch._core import Array
from anabranch._custom import custom_jvp, custom_vjp
from anabranch._derivatives import (
    grad,
    hessian,
    jacfwd,
    jacobian,
    jacrev,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from anabranch._devices import device_put
from anabranch._effects import callback, print
from anabranch._models import as_function
from anabranch._state import List, Variable
from anabranch._transforms import export, jit, vmap
from anabranch._tree import tree_map

# fmt: off
__all__ = [
    "Array", "List", "Variable", "as_function", "callback", "check", "cond", "custom_jvp",
    "custom_vjp", "device", "device_put", "export", "fori_loop", "grad", "hessian", "jacfwd",
    "jacobian", "jacrev", "jit", "jvp", "map", "print", "scan", "stop_gradient", "switch",
    "tree_map", "value_and_grad", "vjp", "vmap", "while_loop",
]
# fmt: on
