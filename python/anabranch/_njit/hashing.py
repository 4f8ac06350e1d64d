"""Dicts and sets, in the Python that `njit` converts. A set is a dict whose values are unused.

As in CPython, the entries lie in the order of insertion, and a hash table holds their numbers.
"""

from collections.abc import Iterable
from typing import Any

from anabranch._njit.tables import hashed, new_table, parts

converted_by_njit = True


def _find(table: Any, key: Any) -> tuple[int, int]:
    """The slot that has the key's entry, or else the empty one where it would go; and the entry."""
    keys, _, is_alive, slots, _ = parts(table)
    slot = hashed(key) & (len(slots) - 1)
    while (entry := slots[slot]) >= 0 and not (is_alive[entry] and keys[entry] == key):
        slot = (slot + 1) & (len(slots) - 1)
    return slot, entry


def _rebuild(table: Any) -> None:
    keys, values, is_alive, slots, size = parts(table)
    kept, room = 0, 8
    while room < 4 * size[0]:
        room *= 2
    slots.clear()
    slots.extend([-1] * room)
    for entry in range(len(keys)):
        if is_alive[entry]:
            keys[kept], values[kept], is_alive[kept] = keys[entry], values[entry], True
            slot = hashed(keys[kept]) & (room - 1)
            while slots[slot] >= 0:
                slot = (slot + 1) & (room - 1)
            slots[slot], kept = kept, kept + 1
    while len(keys) > kept:
        keys.pop(), values.pop(), is_alive.pop()


def put(table: Any, key: Any, value: Any) -> None:
    keys, values, is_alive, slots, size = parts(table)
    slot, entry = _find(table, key)
    if entry >= 0:
        values[entry] = value
        return
    slots[slot] = len(keys)
    keys.append(key), values.append(value), is_alive.append(True)
    size[0] += 1
    if 2 * len(keys) > len(slots):
        _rebuild(table)


def lookup(table: Any, key: Any) -> Any:
    entry = _find(table, key)[1]
    if entry < 0:
        raise KeyError(key)
    return parts(table)[1][entry]


def contains(table: Any, key: Any) -> bool:
    return _find(table, key)[1] >= 0


def get(table: Any, key: Any, default: Any = None) -> Any:
    entry = _find(table, key)[1]
    return parts(table)[1][entry] if entry >= 0 else default


def setdefault(table: Any, key: Any, default: Any) -> Any:
    if key not in table:
        table[key] = default
    return table[key]


def pop(table: Any, key: Any, *default: Any) -> Any:
    _, values, is_alive, _, size = parts(table)
    entry = _find(table, key)[1]
    if entry >= 0:
        is_alive[entry] = False
        size[0] -= 1
        return values[entry]
    if not default:
        raise KeyError(key)
    return default[0]


def keys(table: Any) -> Any:
    all_keys, _, is_alive, _, _ = parts(table)
    return [key for key, alive in zip(all_keys, is_alive, strict=False) if alive]


def values(table: Any) -> Any:
    _, all_values, is_alive, _, _ = parts(table)
    return [value for value, alive in zip(all_values, is_alive, strict=False) if alive]


def items(table: Any) -> Any:
    return list(zip(keys(table), values(table), strict=False))


def add(table: Any, key: Any) -> None:
    put(table, key, False)


def remove(table: Any, key: Any) -> None:
    pop(table, key)


def discard(table: Any, key: Any) -> None:
    pop(table, key, False)


def dict_of(pairs: Iterable[Any] = ()) -> Any:
    table = new_table(False)
    for key, value in pairs:
        put(table, key, value)
    return table


def set_of(members: Iterable[Any] = ()) -> Any:
    table = new_table(True)
    for member in members:
        add(table, member)
    return table
