"""Holds `njit` to CPython: results, exceptions, and the arguments afterwards."""

import copy
import runpy

import numpy as np
import pytest

import anabranch as ab


def assert_same(ours, theirs, rtol=0.0, types=True):
    if isinstance(theirs, tuple | list):
        assert (type(ours), len(ours)) == (type(theirs), len(theirs))
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, rtol, types)
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()), rtol, types)
    elif theirs is None or isinstance(theirs, str):
        assert ours == theirs
    else:
        assert isinstance(ours, np.ndarray) == isinstance(theirs, np.ndarray)
        assert type(ours) is type(theirs) or not types
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol)
        else:
            np.testing.assert_array_equal(ours, theirs)


def agree(function, *calls, rtol=0.0, types=True):
    """Each call is a tuple of arguments. Gives the compiled function."""
    compiled = ab.njit(function)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        try:
            with np.errstate(all="ignore"):
                expected = function(*theirs)
        except Exception as error:
            with pytest.raises(type(error)):
                compiled(*ours)
        else:
            assert_same(compiled(*ours), expected, rtol, types)
        assert_same(ours, theirs, rtol, types)
    return compiled


def loaded(path, text):
    """The function called `function` in a new file."""
    path.write_text(text)
    return runpy.run_path(str(path))["function"]
