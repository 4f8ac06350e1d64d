"""Every function of anabranch.numpy against NumPy's, in every dtype, at once and compiled."""

import functools
import inspect
import operator
import random
import re

import ml_dtypes
import numpy as np
import numpy_calls as calls
import pytest
from numpy_calls import BFLOAT16, DTYPES

import anabranch as ab
import anabranch.numpy as anp

pytestmark = pytest.mark.filterwarnings("ignore")

TABLES = calls.EXACT, calls.EXACT_BUT_FOR_THE_SIGN_OF_ZERO, calls.ROUNDED, calls.SUMMED
CALLS = {name: (table, texts) for table in TABLES for name, texts in table.items()}
ERRORS = TypeError, ValueError, IndexError, OverflowError, ZeroDivisionError, ab.Error
REFUSALS = re.compile(r"integer division by zero|complex(64|128)")
"""What NumPy answers and docs/tracing.md says is an error here."""


def public_functions():
    for prefix, module in ("", anp), ("fft.", anp.fft), ("linalg.", anp.linalg):
        for name in getattr(module, "__all__", vars(module)):
            if inspect.isfunction(getattr(module, name)) and not name.startswith("_"):
                yield prefix + name


FUNCTIONS = sorted(set(public_functions()) - set(" ".join(calls.ELSEWHERE.values()).split()))


FIRST_NAMES = {operator.attrgetter(name)(anp): name for name in reversed(FUNCTIONS)}
ALIASES = set(FUNCTIONS) - set(FIRST_NAMES.values())


def some_dtypes(seed):
    choose = random.Random(seed).choice
    return [choose([it for it in DTYPES if it.kind in kinds]) for kinds in ("biu", "fV")]


def reference(name):
    return calls.REFERENCES.get(name) or operator.attrgetter(name)(np)


@functools.cache
def parsed(text):
    return compile(f"f({text})", text, "eval")


def call(f, text, arrays, dtype, are_narrow=True):
    """The results as a list."""
    result = eval(parsed(text), {"f": f, **calls.constants(dtype, are_narrow), **arrays})
    return list(result) if isinstance(result, tuple | list) else [result]


def attempt(f, *args):
    try:
        return f(*args)
    except ERRORS as error:
        return error


def answers(f, text, dtype):
    """NumPy's results, and then those that it gives with more precision, which are right too."""

    def answer(wide):
        given = calls.operands(dtype).items()
        arrays = {
            key: x.astype(wide) if x.dtype == dtype and key not in "pi" else x for key, x in given
        }
        return attempt(call, f, text, arrays, dtype, False)

    plain = answer(np.float32 if dtype == BFLOAT16 else dtype)
    if isinstance(plain, Exception) or dtype.kind == "c":
        return plain if isinstance(plain, Exception) else [plain]
    is_inexact = any(np.asarray(it).dtype.kind in "fc" for it in plain)
    precise = answer(np.float64) if is_inexact else None
    return [plain, precise] if isinstance(precise, list) else [plain]


def is_inexact(dtype):
    return dtype.kind in "fc" or dtype == BFLOAT16


def right_dtypes(numpys, operand):
    """Floats keep their precision, and integers become float64, whatever NumPy does with them."""
    if not is_inexact(numpys):
        return [numpys]
    kept = ml_dtypes.finfo(operand).dtype if is_inexact(operand) else np.dtype(float)
    return [numpys, np.result_type(kept, np.complex64) if numpys.kind == "c" else kept]


def fault(actual, expected, table, dtype):
    """What is wrong with one result, if anything."""
    if isinstance(actual, np.dtype):
        actual, expected = np.zeros((), actual), [np.zeros((), it) for it in expected]
    actual, expected = np.asarray(actual), [np.asarray(it) for it in expected]
    if actual.shape != expected[0].shape or actual.dtype not in right_dtypes(
        expected[0].dtype, dtype
    ):
        return f"{actual.dtype}{actual.shape} for {expected[0].dtype}{expected[0].shape}"
    right = np.zeros(actual.shape, bool)
    for wanted in expected if is_inexact(actual.dtype) else expected[:1]:
        if wanted.shape == actual.shape:
            right |= agree(actual, wanted.astype(actual.dtype), table)
    if not right.all():
        places = np.argwhere(~right)[:4].tolist()
        return f"{actual[~right][:4]} for {expected[0][~right][:4]} at {places}"
    return None


def agree(actual, wanted, table):
    if not is_inexact(actual.dtype):
        return actual == wanted
    info = ml_dtypes.finfo(actual.dtype)
    is_complex = actual.dtype.kind == "c"
    actual, wanted = (x.astype(complex if is_complex else float) for x in (actual, wanted))
    if is_complex and table is not calls.EXACT:
        # Which part of an infinite complex number is NaN is left open.
        actual, wanted = (np.where(np.isfinite(x), x, np.nan) for x in (actual, wanted))
    ulps = 16 if is_complex else 0
    if table is calls.ROUNDED or table is calls.SUMMED:
        ulps = 2 if info.bits == 16 else 16
    least = 4 if table is calls.SUMMED else 1 if is_complex else float(info.tiny)
    error = ulps * float(info.eps)
    close = np.isclose(actual, wanted, error, error * least, equal_nan=True)
    if table is calls.EXACT and not is_complex:
        close &= np.isnan(wanted) | (np.signbit(actual) == np.signbit(wanted))
    return close


def faults(actual, expected, table, dtype):
    if isinstance(expected, Exception):
        return [] if isinstance(actual, Exception) else [f"no error, but NumPy's is {expected!r}"]
    if isinstance(actual, Exception):
        return [] if REFUSALS.search(str(actual)) else [repr(actual)]
    if len(actual) != len(expected[0]):
        return [f"{len(actual)} results for {len(expected[0])}"]
    found = (fault(it, wanted, table, dtype) for it, *wanted in zip(actual, *expected, strict=True))
    return [it for it in found if it]


@functools.cache
def our_operands(dtype):
    return ab.tree_map(anp.asarray, calls.operands(dtype))


def compare(ours, theirs, table, texts, eager=DTYPES, compiled=DTYPES, is_lenient=False):
    cases = [(dtype, text) for dtype in eager for text in texts]
    expected = {case: answers(theirs, case[1], case[0]) for case in cases}
    cases = [case for case in cases if not (is_lenient and isinstance(expected[case], TypeError))]
    runs = {"eager": {(d, t): attempt(call, ours, t, our_operands(d), d) for d, t in cases}}
    valid = [case for case, result in runs["eager"].items() if isinstance(result, list)]
    assert valid
    valid = [case for case in valid if case[0] in compiled]

    def everything(arrays):
        return [call(ours, text, arrays[dtype.name], dtype) for dtype, text in valid]

    if compiled:
        results = ab.jit(everything)({dtype.name: calls.operands(dtype) for dtype in compiled})
        runs["jit"] = dict(zip(valid, results, strict=True))
    found = [
        f"{mode} {dtype} ({text}): {it}"
        for mode, results in runs.items()
        for (dtype, text), actual in results.items()
        for it in faults(actual, expected[dtype, text], table, dtype)
    ]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name):
    ours = operator.attrgetter(name)(anp)
    # The engine has code of its own for each elementwise primitive in each dtype. The other
    # functions are made of those and of moves, and compiling them in all would take minutes.
    is_elementwise = ours.__module__.endswith("_elementwise")
    compiled = [] if name == "result_type" else DTYPES if is_elementwise else some_dtypes(name)
    is_lenient = name in calls.LENIENT.split()
    if name not in ALIASES:
        compare(ours, reference(name), *CALLS[name], compiled=compiled, is_lenient=is_lenient)
    else:
        compare(ours, reference(name), *CALLS[name], some_dtypes(name), [], is_lenient)


OPERATORS = {
    "abs": "abs", "add": "add", "and": "bitwise_and", "divmod": "divmod", "eq": "equal",
    "floordiv": "floor_divide", "ge": "greater_equal", "gt": "greater", "invert": "invert",
    "le": "less_equal", "lshift": "left_shift", "lt": "less", "matmul": "matmul", "mod": "mod",
    "mul": "multiply", "ne": "not_equal", "neg": "negative", "or": "bitwise_or", "pos": "copy",
    "pow": "power", "rshift": "right_shift", "sub": "subtract", "truediv": "divide",
    "xor": "bitwise_xor",
}  # fmt: skip
ATTRIBUTES = {"T": "transpose", "mT": "matrix_transpose", "flatten": "ravel"}
METHODS = calls.table("""
astype: x, np.float32; e, bool; w, np.uint8; v, dtype; e, complex
__getitem__: x, (1, -1); e, slice(None, None, -2); m, (w, i); x, (..., p); long, slice(most, None);
    x, (None, two - 1, slice(two)); z, slice(1, 2); v, 4
""")
CONVERSIONS = """at dtype item tolist __array__ __bool__ __complex__ __deepcopy__ __dlpack__
    __dlpack_device__ __float__ __format__ __index__ __int__ __iter__ __len__ __reduce__ __repr__
    __setitem__ __str__"""
"""These give no array."""
MEMBERS = [
    name
    for name, member in vars(ab.Array).items()
    if (callable(member) or isinstance(member, property)) and not re.match("_[a-z]", name)
    if name not in CONVERSIONS.split()
]


@pytest.mark.parametrize("name", MEMBERS)
def test_a_member_of_an_array(name):
    """Most only call a function, which has been through every dtype above."""
    if name in METHODS:
        method = lambda x, *args: getattr(x, name)(*args)  # noqa: E731
        return compare(method, method, calls.EXACT, METHODS[name], compiled=some_dtypes(name))
    bare = name.strip("_")
    is_reflected = bare not in OPERATORS and name.startswith("__r")
    function = OPERATORS[bare[is_reflected:]] if bare != name else ATTRIBUTES.get(name, name)
    table, texts = CALLS[function]
    is_property = isinstance(vars(ab.Array)[name], property)

    def member(*args, **kwargs):
        x, *rest = args[::-1] if is_reflected else args
        found = getattr(anp.asarray(x), name)
        return found if is_property else found(*rest, **kwargs)

    texts = [text for text in texts if not (is_property and "," in text)]
    is_lenient = function in calls.LENIENT.split()
    return compare(member, reference(function), table, texts, some_dtypes(name), [], is_lenient)


@pytest.mark.parametrize("name", [it for it in MEMBERS if it in CALLS and it != "copy"])
def test_numpys_own_function_takes_an_array(name):
    """NumPy calls the method of that name, with arguments of its own."""
    text, dtype = CALLS[name][1][0], np.dtype(float)
    actual = call(getattr(np, name), text, our_operands(dtype), dtype)
    expected = answers(getattr(np, name), text, dtype)
    assert name == "argsort" or not faults(actual, expected, CALLS[name][0], dtype)


@pytest.mark.parametrize(
    ("method", "ufunc"),
    [
        ("add", np.add), ("subtract", np.subtract), ("multiply", np.multiply),
        ("max", np.maximum), ("min", np.minimum), ("set", None),
    ],
)  # fmt: skip
def test_an_update(method, ufunc):
    def theirs(x, index, values):
        x = x.copy()
        if ufunc is None:
            x[index] = values
        else:
            ufunc.at(x, index, values)
        return x

    def ours(x, index, values):
        return getattr(x.at[index], method)(values)

    texts = ["v, i, w", "m, (two, slice(1, 3)), s", "e, slice(None), e[::-1]", "v, p, s"]
    compare(ours, theirs, calls.ROUNDED, texts, compiled=some_dtypes(method))


NOT_NUMPYS = {"linalg.solve_triangular", *(it for it in calls.REFERENCES if not hasattr(np, it))}
OPERAND_NAMES = {
    "x", "y", "a", "b", "n", "m", "arrays", "at_zero", "min", "max", "values", "start", "v", "p",
    "subscripts",
}  # fmt: skip
"""What comes first may have another name than in NumPy."""


@pytest.mark.parametrize("name", sorted(set(public_functions()) - NOT_NUMPYS))
def test_positional_arguments_are_in_numpys_order(name):
    def positional(module):
        parameters = inspect.signature(operator.attrgetter(name)(module)).parameters.values()
        return [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]

    pairs = zip(positional(anp), positional(np), strict=False)
    assert not [(a, b) for a, b in pairs if a != b and (a not in OPERAND_NAMES or b == "out")]
