"""Values on their way into and out of a session."""

import sys

import ml_dtypes
import numpy as np
import pytest

import anabranch as ab

NUMERIC = [np.dtype(code).name for code in "?bhiqBHIQefdFD"]


@pytest.fixture
def echo(fixtures):
    session = ab.Session(ab.load(fixtures / "dtypes.pb"))
    return lambda dtype, value: session.run(f"{dtype}/out:0", {f"{dtype}/in:0": value})


@pytest.mark.parametrize("dtype", [*NUMERIC, "bfloat16"])
def test_every_layout_of_every_dtype_comes_back(echo, dtype):
    array = np.arange(1200).reshape(30, 40).astype(getattr(ml_dtypes, dtype, dtype))
    unaligned = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)
    layouts = [array, array.T, array[::-2, 1::3], array[:0], array[1, 1], unaligned]
    layouts.append(np.broadcast_to(array[0], (3, 40)))
    if dtype != "bfloat16":
        layouts.append(array.astype(array.dtype.newbyteorder()))
    for value in layouts:
        result = echo(dtype, value)
        assert (result.dtype, result.shape) == (array.dtype, value.shape)
        assert result.tolist() == value.tolist()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", 1.5),
        ("float32", [[1, 2]]),
        ("float32", np.array([0.25])),
        ("int32", -7),
        ("int32", 3.0),
        ("int64", np.array([5], np.longlong)),
        ("uint64", 2**64 - 1),
        ("bool", True),
        ("complex64", 1 + 2j),
        ("int32", []),
    ],
)
def test_a_value_takes_the_dtype_of_its_feed(echo, dtype, value):
    np.testing.assert_array_equal(echo(dtype, value), np.array(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 1.5),
        ("int32", 2**31),
        ("int64", 2**63),
        ("int64", 2**70),
        ("int32", float("nan")),
        ("uint8", np.array([-1])),
        ("bool", 2),
        ("float32", 1j),
        ("float32", "1"),
        ("float32", None),
        ("float32", [[1], [2, 3]]),
        ("string", 1),
    ],
)
def test_a_value_that_would_change_is_refused(echo, dtype, value):
    with pytest.raises(ab.Error, match=f"{dtype}/in") as raised:
        echo(dtype, value)
    assert (raised.value.code, raised.value.node) == ("InvalidArgument", f"{dtype}/in")


def test_strings_go_in_as_bytes_or_text_and_come_out_as_bytes(echo):
    expected = [[b"a", "é".encode()]]
    for value in [expected, [["a", "é"]], np.array(expected), np.array([["a", "é"]], object)]:
        assert echo("string", value).tolist() == expected
    assert echo("string", b"ends in zero\0").item() == b"ends in zero\0"


def test_any_nonzero_byte_is_true(echo):
    result = echo("bool", np.array([0, 1, 2], np.uint8).view(bool))
    assert result.view(np.uint8).tolist() == [0, 1, 1]


def test_a_result_shares_memory_with_nothing(echo, fixtures):
    value = np.ones(1000, np.float32)
    references = sys.getrefcount(value)
    assert not np.shares_memory(echo("float32", value), value)
    assert sys.getrefcount(value) == references

    session = ab.Session(ab.load(fixtures / "dtypes.pb"))
    session.run("float32/dense:0")[:] = -1
    assert session.run("float32/dense:0").tolist() == [0, 1, 100]


@pytest.mark.parametrize("code", "ilqILQ")
def test_each_of_the_integer_types_of_c_is_taken(code):
    given = np.arange(3, dtype=code)
    result = np.asarray(ab.jit(lambda x: x + x)(given))
    assert (result.dtype, result.tolist()) == (given.dtype, [0, 2, 4])
