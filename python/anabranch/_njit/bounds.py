"""What is known of a traced integer: its bounds, and an anchor that relates it to a size.

Those spare most checks: of a Python int for overflow, and of an index for its sign and range.
"""

from collections.abc import Sequence
from typing import Any

from anabranch._core import Bounds
from anabranch._njit.values import COUNTED, OPERATORS, Anchor, Scalar, bounds_of

_SMALL_STEP = 256


def compared(name: str, a: Any, b: Any) -> bool | None:
    """The outcome, if the bounds settle it."""
    (a_low, a_high), (b_low, b_high) = bounds_of(a), bounds_of(b)
    if max(a_high, b_high) == COUNTED or min(a_low, b_low) == -COUNTED:
        # Those two stand for any count, and are not exact.
        a_high, b_high = (2**62 if it == COUNTED else it for it in (a_high, b_high))
        a_low, b_low = (-(2**62) if it == -COUNTED else it for it in (a_low, b_low))
    if name in ("equal", "not_equal"):
        return name == "not_equal" if a_high < b_low or b_high < a_low else None
    first, second = OPERATORS[name](a_low, b_high), OPERATORS[name](a_high, b_low)
    return first if first == second else None


def extremes_of(name: str, xs: Sequence[Any]) -> Bounds | None:
    """Bounds of the exact result. None stands for one that always fits, and no more is known."""
    (low, high), (least, most) = bounds_of(xs[0]), bounds_of(xs[-1])
    largest = max(-low, high)
    if name in ("add", "subtract", "multiply"):
        corners = [OPERATORS[name](a, b) for a in (low, high) for b in (least, most)]
        is_step = name != "multiply" and min(largest, max(-least, most)) <= _SMALL_STEP
        if is_step and max(largest, -least, most) <= COUNTED:
            return max(min(corners), -COUNTED), min(max(corners), COUNTED)
        return min(corners), max(corners)
    if name == "negative":
        return -high, -low
    if name == "absolute":
        return 0, largest
    if name == "remainder" and least >= 0:
        return 0, max(most - 1, 0)
    if name == "floor_divide":
        return (min(low, 0), max(high, 0)) if least >= 0 else (-largest, largest)
    if name == "right_shift":
        return min(low, 0) >> max(least, 0), max(high, 0) >> max(least, 0)
    if name == "left_shift":
        return min(low, 0) << min(max(most, 0), 64), max(high, 0) << min(max(most, 0), 64)
    if name == "bitwise_and" and max(low, least) >= 0:
        return 0, min(top for bottom, top in ((low, high), (least, most)) if bottom >= 0)
    if name in ("bitwise_and", "bitwise_or", "bitwise_xor") and min(low, least) >= 0:
        return 0, 2 ** max(high, most).bit_length() - 1
    return None


def anchor_of(x: Scalar) -> Anchor:
    return x.anchor or Anchor(x, 0, True)


def below(limit: Scalar) -> Anchor:
    """The anchor of something less than `limit`."""
    root, offset, _ = anchor_of(limit)
    return Anchor(root, offset - 1, False)


def is_below(x: Any, limit: Any) -> bool:
    """Whether `x < limit` is known."""
    if isinstance(x, Scalar) and isinstance(limit, Scalar):
        ours, theirs = anchor_of(x), anchor_of(limit)
        if ours.root is theirs.root and theirs.is_exact and ours.offset < theirs.offset:
            return True
    return bounds_of(x)[1] < bounds_of(limit)[0]


def narrowed(x: Any, bounds: Bounds, anchor: Anchor | None = None) -> Any:
    """`x`, of which the caller knows that it is within `bounds`."""
    if not isinstance(x, Scalar):
        return x
    low, high = max(x.bounds[0], bounds[0]), min(x.bounds[1], bounds[1])
    result = Scalar(x.item, x.dtype, x.weak, (low, high) if low <= high else bounds)
    result.anchor = anchor or anchor_of(x)
    return result
