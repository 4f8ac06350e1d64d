"""Functions of anabranch as differentiable functions of PyTorch's tensors."""

from collections.abc import Callable
from typing import Any

__all__ = ["function"]


def function(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` on trees of tensors, with derivatives of any order by those that require them.

    Numbers may change without compiling again, and other arguments reach `fun` as they are. On the
    CPU, contiguous tensors are not copied. `fun` cannot write to them.
    """
    # PyTorch is optional, and takes seconds to import.
    from anabranch import _torch

    return _torch.function(fun)
