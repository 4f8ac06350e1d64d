"""Runs unmodified JAX functions here, by translating their jaxprs.

`jit`, `grad` and `value_and_grad` take JAX's pytrees and give NumPy arrays. Unlike in JAX, reverse
mode works through `lax.while_loop`. `install` makes `jax.jit` itself compile here.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["grad", "install", "jit", "uninstall", "value_and_grad"]

if TYPE_CHECKING:
    from anabranch.jax._functions import grad, jit, value_and_grad
    from anabranch.jax._install import install, uninstall
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use: a script that `__main__` runs may set up JAX before importing it.
        if name not in __all__:
            raise AttributeError(f"module 'anabranch.jax' has no attribute '{name}'")
        home = "_install" if name.endswith("install") else "_functions"
        return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))

    def __dir__() -> list[str]:
        return __all__
