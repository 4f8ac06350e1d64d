"""NumPy's everyday functions, on arrays that can be traced.

Each has NumPy's meaning. Python numbers take the dtype of the array that they meet, and an
integer does not widen a float.
"""

from numpy import (
    bool_,
    complex64,
    complex128,
    dtype,
    e,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    inf,
    int8,
    int16,
    int32,
    int64,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from anabranch._core import Array as ndarray
from anabranch._core import asarray, result_type
from anabranch._core import asarray as array
from anabranch.numpy._elementwise import *
from anabranch.numpy._products import *
from anabranch.numpy._reductions import *
from anabranch.numpy._shapes import *
from anabranch.numpy._sorting import *
from anabranch.numpy._statistics import *

# isort: split
from anabranch.numpy import fft, linalg, random

# Functions that a factory made get their own names, for `help`, errors and the reference.
for _name, _function in list(globals().items()):
    if "<locals>" in getattr(_function, "__qualname__", ""):
        _function.__name__ = _function.__qualname__ = _name
