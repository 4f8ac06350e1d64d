"""Runs tensor programs whose branches and loops depend on their data as native code."""

# ruff: noqa: F405
from importlib import import_module
from typing import TYPE_CHECKING

from anabranch._native import Call, Error, Model, Session, Signature, __version__, load

if TYPE_CHECKING:
    from anabranch._njit import njit
    from anabranch._tracing import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, because importing NumPy starts its BLAS threads.
        if name not in __all__:
            raise AttributeError(f"module 'anabranch' has no attribute '{name}'")
        module = import_module("anabranch._njit" if name == "njit" else "anabranch._tracing")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return __all__


# fmt: off
__all__ = [
    "Array", "Call", "Error", "List", "Model", "Session", "Signature", "Variable", "__version__",
    "as_function", "callback", "check", "cond", "custom_jvp", "custom_vjp", "device", "device_put",
    "export", "fori_loop", "grad", "hessian", "jacfwd", "jacobian", "jacrev", "jit", "jvp", "load",
    "map", "njit", "print", "scan", "stop_gradient", "switch", "tree_map", "value_and_grad", "vjp",
    "vmap", "while_loop",
]
# fmt: on
