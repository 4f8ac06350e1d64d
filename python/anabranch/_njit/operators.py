"""Python's operators and subscripts, on each kind of value."""

import ast
import functools
from typing import Any

import numpy as np

from anabranch import numpy as anp
from anabranch._core import Array
from anabranch._njit import (
    arrays,
    calls,
    flow,
    hashing,
    heap,
    indexing,
    iteration,
    lists,
    numbers,
    prelude,
)
from anabranch._njit.frames import present
from anabranch._njit.run import refuse, require
from anabranch._njit.tables import Dict, Set
from anabranch._njit.text import Field, Text
from anabranch._njit.values import (
    INT,
    OPERATORS,
    ListRef,
    Maybe,
    Scalar,
    View,
    is_number,
    kind_name,
    type_of,
)

# fmt: off
_NAMES = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power", ast.MatMult: "matmul",
    ast.LShift: "left_shift", ast.RShift: "right_shift", ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor", ast.USub: "negative", ast.UAdd: "positive",
    ast.Invert: "invert", ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less",
    ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
}
# fmt: on


def as_array(x: Any, dtype: Any = None) -> Array:
    """The elements of what `np.array` would make."""
    if isinstance(x, View):
        array = arrays.read(x)
    elif is_number(x):
        return Array._of(numbers.item_of(x, type_of(x)[0] if dtype is None else np.dtype(dtype)))
    elif isinstance(x, iteration.Range):
        array = anp.arange(*map(arrays.operand, (x.start, x.stop, x.step)))
    elif isinstance(x, ListRef) and isinstance(content := heap.read(x.cell), lists.Grown):
        stacks = iter(lists.stacks(content))
        array = _by_columns(lists.rebuilt(content.element, stacks))
    elif isinstance(x, ListRef | tuple):
        rows = [as_array(present(it), dtype) for it in iteration.known(x)]
        array = anp.stack(promoted(rows)) if rows else anp.zeros(0)
    else:
        refuse(f"{kind_name(x)} where an array is needed", "give an array, a list or a number")
    return Array._of(array._item if dtype is None else numbers.item_of(array, np.dtype(dtype)))


def _by_columns(stacks: Any) -> Array:
    if isinstance(stacks, Array):
        return stacks
    return anp.stack(promoted([_by_columns(it) for it in stacks]), 1)


def promoted(xs: list[Array]) -> list[Array]:
    dtype = np.result_type(*{x.dtype for x in xs})
    return [x.astype(dtype) for x in xs]


def as_number(x: Any) -> Any:
    if isinstance(x, View) and not x.ndim:
        return indexing.read(x, ())
    if not is_number(x):
        refuse(f"{kind_name(x)} where a number is needed", "take an element of it")
    return x


def _operand(x: Any) -> Any:
    return x if is_number(x) else as_array(x)


def ufunc(name: str, *xs: Any) -> Any:
    """NumPy's function, whose result is never a Python number."""
    operands = [_operand(x) for x in xs]
    if name == "matmul":
        return arrays.result(matmul(*promoted([as_array(x) for x in xs])))
    result = Array._of(numbers.elementwise(name, operands)[0])
    shapes = [x.shape if isinstance(x, View) else None for x in xs if not is_number(x)]
    first = shapes[0] if shapes else None
    if first and all(it and arrays.same_shape(it, first) for it in shapes):
        return arrays.new(result, first)
    return arrays.result(result)


def matmul(a: Array, b: Array) -> Array:
    if a.ndim != 1 or b.ndim != 1 or a.dtype.kind not in "fc":
        return anp.matmul(a, b)
    sizes = arrays.shape_of(a)[0], arrays.shape_of(b)[0]
    require(numbers.operate("equal", *sizes), ValueError, "the lengths differ:", *sizes)
    return anp.sum(a * b)


def apply(op: ast.AST, *xs: Any, wraps: bool = False) -> Any:
    return operate(_NAMES[type(op)], *xs, wraps=wraps)


def operate(name: str, *xs: Any, wraps: bool = False) -> Any:
    if all(map(is_number, xs)):
        if name == "power" and _is_traced_power_of_ints(*xs):
            return calls.call(prelude.integer_power, *xs)
        if name == "power" and type(xs[1]) is int and xs[1] < 0 and type_of(xs[0]) == (INT, True):
            xs = xs[0], float(xs[1])
        return numbers.operate(name, *xs, wraps=wraps)
    if any(isinstance(x, View) for x in xs):
        return ufunc(name, *xs)
    a, b = xs[0], xs[-1]
    if name == "multiply" and is_number(a):
        a, b = b, a
    if name == "multiply" and isinstance(a, ListRef):
        return lists.repeated(heap.read(a.cell), numbers.integer(b))
    if name == "add" and isinstance(a, ListRef) and isinstance(b, ListRef):
        return calls.call(prelude.joined, a, b)
    if name == "add" and any(isinstance(x, Text) for x in xs):
        return Text.of([Field(a), Field(b)])
    if type(a) in (tuple, str) and name in ("add", "multiply") and not isinstance(b, Scalar):
        return OPERATORS[name](a, b)
    refuse(f"{name} of {' and '.join(map(kind_name, xs))}", "use numbers or arrays")


def _is_traced_power_of_ints(base: Any, exponent: Any) -> bool:
    if not all(type_of(x)[0].kind in "iu" for x in (base, exponent)):
        return False
    return isinstance(exponent, Scalar) or (isinstance(base, Scalar) and exponent >= 0)


def in_place(op: ast.AST, target: Any, other: Any) -> Any:
    """`target op= other`."""
    if isinstance(target, ListRef):
        if not isinstance(op, ast.Add):
            refuse("this operator in place on a list", "assign the result instead")
        calls.call(prelude.extend, target, other)
        return target
    result = apply(op, target, other)
    if not isinstance(target, View):
        return result
    return store(target, result, covers=not isinstance(op, ast.MatMult))


def store(target: View, result: Any, *, covers: bool = False) -> View:
    """Puts a ufunc's result in its `out`. It `covers` a target that was one of the operands."""
    values = as_array(result)
    if not np.can_cast(values.dtype, target.dtype, "same_kind"):
        refuse(f"storing {values.dtype} in place of {target.dtype}, nor does NumPy", "use .astype")
    if values.ndim > target.ndim:
        refuse("a result with more axes than its target, nor does NumPy", "reduce it first")
    if covers:
        # It has the target's shape or is larger. Unlike a broadcast, this check fuses.
        values = values.astype(target.dtype).reshape([arrays.operand(it) for it in target.shape])
    arrays.write(target, values if covers else arrays.broadcast(values, target.dtype, target.shape))
    return target


def is_part(owner: Any, part: Any) -> bool:
    return isinstance(owner, View) and isinstance(part, View) and part.cell is owner.cell


def truth(x: Any) -> Any:
    if isinstance(x, Maybe):
        return flow.choose(x.is_present, lambda: truth(x.value), lambda: False)
    if isinstance(x, View):
        message = "the truth of an array is ambiguous; use any() or all()"
        require(numbers.operate("equal", arrays.size_of(x.shape), 1), ValueError, message)
        x = indexing.read(x, (0,) * x.ndim)
    elif isinstance(x, ListRef | iteration.Range | Dict):
        x = iteration.length(x)
    return numbers.truth(x)


def compare(op: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        same = _is(a, b)
        return same if isinstance(op, ast.Is) else numbers.negation(same)
    if isinstance(op, ast.In | ast.NotIn):
        found = _contains(present(b), present(a))
        return found if isinstance(op, ast.In) else numbers.negation(found)
    a, b, name = present(a), present(b), _NAMES[type(op)]
    if (is_number(a) and is_number(b)) or isinstance(a, View) or isinstance(b, View):
        return operate(name, a, b)
    if isinstance(a, Dict) or isinstance(b, Dict):
        refuse("comparing dicts or sets", "compare their entries")
    if isinstance(a, tuple) and isinstance(b, tuple):
        return _lexically(op, a, b)
    if any(isinstance(x, ListRef | iteration.Range | Text) for x in (a, b)):
        refuse(f"comparing {kind_name(a)} with {kind_name(b)}", "compare their elements")
    return OPERATORS[name](a, b)


def _lexically(op: ast.cmpop, a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    if not (a and b):
        return apply(op, len(a), len(b))
    is_tied = truth(compare(ast.Eq(), a[0], b[0]))
    return flow.choose(
        is_tied, lambda: _lexically(op, a[1:], b[1:]), lambda: truth(compare(op, a[0], b[0]))
    )


def _is(a: Any, b: Any) -> Any:
    if a is None or b is None:
        other = b if a is None else a
        return numbers.negation(other.is_present) if isinstance(other, Maybe) else other is None
    if isinstance(a, ListRef) and isinstance(b, ListRef):
        return heap.are_same(a.cell, b.cell)
    for flag, other in ((a, b), (b, a)):
        if isinstance(flag, Scalar) and type(other) is bool and flag.weak and flag.dtype == bool:
            return numbers.operate("equal", flag, other)
    if a is not b and any(isinstance(x, Scalar | View | Maybe | tuple) for x in (a, b)):
        refuse("`is` on numbers or arrays", "use ==, or `is None`")
    return a is b


def _contains(container: Any, x: Any) -> Any:
    if isinstance(container, View):
        return truth(arrays.result(anp.any(as_array(ufunc("equal", container, x)))))
    if isinstance(container, Dict):
        return calls.call(hashing.contains, container, x)
    if isinstance(container, tuple):
        matches = (truth(compare(ast.Eq(), x, it)) for it in container)
        return functools.reduce(numbers.either, matches, False)
    if isinstance(container, str) and isinstance(x, str):
        return x in container
    return calls.call(prelude.contains, container, x)


def _parts(index: Any) -> tuple[Any, ...]:
    def part(it: Any) -> Any:
        if not isinstance(it, View | ListRef | tuple | iteration.Range):
            return present(it)
        return as_number(it) if isinstance(it, View) and not it.ndim else as_array(it)

    return tuple(map(part, index if isinstance(index, tuple) else (index,)))


def get_item(owner: Any, index: Any) -> Any:
    if isinstance(owner, View):
        return indexing.read(owner, _parts(index))
    if isinstance(owner, Dict):
        return calls.call(hashing.lookup, _dict(owner), index)
    if isinstance(index, slice) and isinstance(owner, ListRef | tuple | str):
        start, length, step = indexing.span(index, iteration.over(owner).length())
        if isinstance(owner, ListRef):
            return calls.call(prelude.sublist, owner, start, length, step)
        if any(isinstance(it, Scalar) for it in (start, length, step)):
            refuse("a slice of a tuple at traced positions", "use an array")
        return owner[index]
    if isinstance(owner, ListRef):
        return iteration.element(owner, as_number(index))
    if isinstance(owner, tuple | str):
        return iteration.member(tuple(owner), as_number(index))
    if isinstance(owner, iteration.Range):
        return owner.at(indexing.position(as_number(index), owner.length()))
    refuse(f"a subscript of {kind_name(owner)}", "use an array, a list or a tuple")


def set_item(owner: Any, index: Any, value: Any) -> None:
    if isinstance(owner, View):
        return indexing.write(owner, _parts(index), _operand(value))
    if isinstance(owner, Dict):
        calls.call(hashing.put, _dict(owner), index, value)
        return
    if not isinstance(owner, ListRef) or isinstance(index, slice):
        refuse(f"this assignment to a part of {kind_name(owner)}", "use an array")
    lists.put(owner, as_number(index), value)


def _dict(table: Dict) -> Dict:
    if isinstance(table, Set):
        refuse("a subscript of a set, nor does Python", "use a dict")
    return table


def delete_item(owner: Any, index: Any) -> None:
    if isinstance(owner, Dict):
        calls.call(hashing.remove, _dict(owner), index)
        return
    if not isinstance(owner, ListRef) or isinstance(index, slice):
        refuse(f"deleting this part of {kind_name(owner)}", "delete a list's elements one by one")
    calls.call(prelude.pop, owner, index)
