"""Parts of Python's library, written in the Python that `njit` converts."""

from collections.abc import Iterable
from typing import Any

converted_by_njit = True


def integer_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        raise ValueError("an integer to a negative power; make one of them a float")
    result = (base - base) + (exponent - exponent) + 1
    while exponent > 0:
        if exponent & 1:
            result = result * base
        exponent = exponent >> 1
        if exponent > 0:
            base = base * base
    return result


def modular_power(base: Any, exponent: Any, modulus: int) -> int:
    if exponent < 0:
        raise ValueError("pow() with a modulus and a negative exponent is not supported")
    result, base = 1 % modulus, base % modulus
    while exponent > 0:
        if exponent & 1:
            result = result * base % modulus
        exponent, base = exponent >> 1, base * base % modulus
    return result


def gcd(a: int, b: int) -> int:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a


def isqrt(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(float(n) ** 0.5)
    return root - 1 if root * root > n else root


def isclose(a: Any, b: Any, *, rel_tol: float = 1e-09, abs_tol: float = 0.0) -> bool:
    gap = abs(float(a) - float(b))
    return bool(
        a == b or (gap < float("inf") and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))
    )


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    result = 1
    for k in range(2, n + 1):
        result *= k
    return result


def bit_length(n: int) -> int:
    n, length = abs(n), 0
    while n:
        n, length = n >> 1, length + 1
    return length


def total(iterable: Iterable[Any], start: Any = 0) -> Any:
    for x in iterable:
        start = start + x
    return start


def best(iterable: Iterable[Any], key: Any, is_greatest: bool) -> Any:
    found = rank = None
    for x in iterable:
        own = x if key is None else key(x)
        if rank is None or (own > rank if is_greatest else own < rank):
            found, rank = x, own
    if found is None:
        raise ValueError("min() or max() of an empty sequence")
    return found


def any_of(iterable: Iterable[Any]) -> bool:
    for x in iterable:  # noqa: SIM110
        if x:
            return True
    return False


def all_of(iterable: Iterable[Any]) -> bool:
    for x in iterable:  # noqa: SIM110
        if not x:
            return False
    return True


def contains(iterable: Iterable[Any], wanted: Any) -> bool:
    for x in iterable:  # noqa: SIM110
        if x == wanted:
            return True
    return False


def listed(iterable: Iterable[Any] = ()) -> Any:
    return [x for x in iterable]


def joined(a: Any, b: Any) -> Any:
    result = list(a)
    result.extend(b)
    return result


def sublist(items: list[Any], start: int, length: int, step: int) -> Any:
    return [items[start + k * step] for k in range(length)]


def extend(items: list[Any], iterable: Iterable[Any]) -> None:
    for x in list(iterable):
        items.append(x)


def pop(items: list[Any], index: int) -> Any:
    taken = items[index]
    for k in range(index + len(items) if index < 0 else index, len(items) - 1):
        items[k] = items[k + 1]
    items.pop()
    return taken


def insert(items: list[Any], index: int, x: Any) -> None:
    place = max(index + len(items), 0) if index < 0 else min(index, len(items))
    items.append(x)
    for k in range(len(items) - 1, place, -1):
        items[k] = items[k - 1]
    items[place] = x


def index(items: list[Any], wanted: Any) -> int:
    for k, x in enumerate(items):
        if x == wanted:
            return k
    raise ValueError("the value is not in the list")


def count(items: list[Any], wanted: Any) -> int:
    found = 0
    for x in items:
        if x == wanted:
            found += 1
    return found


def remove(items: list[Any], wanted: Any) -> None:
    items.pop(items.index(wanted))


def reverse(items: list[Any]) -> None:
    for k in range(len(items) // 2):
        items[k], items[-1 - k] = items[-1 - k], items[k]


def in_order(iterable: Iterable[Any], *, key: Any = None, reverse: bool = False) -> Any:
    items = list(iterable)
    items.sort(key=key, reverse=reverse)
    return items


def sort(items: list[Any], *, key: Any = None, reverse: bool = False) -> None:
    """A stable merge sort, from the bottom up."""
    size, width = len(items), 1
    while width < size:
        runs = list(items)
        for start in range(0, size, 2 * width):
            i, middle, stop = start, min(start + width, size), min(start + 2 * width, size)
            j = middle
            for k in range(start, stop):
                if i >= middle or (j < stop and _precedes(runs[j], runs[i], key, reverse)):
                    items[k], j = runs[j], j + 1
                else:
                    items[k], i = runs[i], i + 1
        width *= 2


def _precedes(a: Any, b: Any, key: Any, reverse: bool) -> Any:
    if key is not None:
        return key(b) < key(a) if reverse else key(a) < key(b)
    return b < a if reverse else a < b


def heappush(heap: list[Any], x: Any) -> None:
    heap.append(x)
    _rise(heap, 0, len(heap) - 1)


def heappop(heap: list[Any]) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: list[Any], x: Any) -> Any:
    least, heap[0] = heap[0], x
    _sink(heap, 0)
    return least


def heappushpop(heap: list[Any], x: Any) -> Any:
    return heapreplace(heap, x) if heap and heap[0] < x else x


def heapify(heap: list[Any]) -> None:
    for k in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, k)


def _rise(heap: list[Any], top: int, k: int) -> None:
    x = heap[k]
    while k > top and x < heap[(k - 1) >> 1]:
        heap[k] = heap[(k - 1) >> 1]
        k = (k - 1) >> 1
    heap[k] = x


def _sink(heap: list[Any], top: int) -> None:
    """To a leaf and then back up, which leaves ties where `heapq` leaves them."""
    k, x = top, heap[top]
    while (child := 2 * k + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[k], k = heap[child], child
    heap[k] = x
    _rise(heap, top, k)
