"""`np.random`'s distributions, in the Python that `njit` converts.

Each takes the generator's words as NumPy's and Numba's does, and so gives the same stream.
"""

import math
from typing import Any

import numpy as np

from anabranch._njit.generator import next_double, next_word, swap_spare

converted_by_njit = True


def _many(size: Any, dtype: Any, draw: Any) -> Any:
    if size is None:
        return draw()
    result = np.empty(size, dtype)
    flat = result.ravel()
    for k in range(len(flat)):
        flat[k] = draw()
    return result


def _gauss() -> Any:
    has_spare, spare = swap_spare(False, 0.0)
    if has_spare:
        return spare
    while True:
        x, y = 2.0 * next_double() - 1.0, 2.0 * next_double() - 1.0
        square = x * x + y * y
        if 0.0 < square < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            swap_spare(True, scale * x)
            return scale * y


def _up_to(most: int) -> int:
    """An integer from 0 to `most`, by rejection under a mask."""
    mask = most
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    drawn = most + (most > 0)
    while drawn > most:
        drawn = next_word() & mask if most < 2**32 else (next_word() << 32 | next_word()) & mask
    return drawn


def _exponential() -> float:
    return -math.log(1.0 - next_double())


def _gamma(shape: float) -> Any:
    if shape < 0:
        raise ValueError("shape < 0")
    if shape == 1:
        return _exponential()
    if shape == 0:
        return 0.0
    while shape < 1:
        u, v = next_double(), _exponential()
        y = 0.0 if u <= 1.0 - shape else -math.log((1.0 - u) / shape)
        x = (u if u <= 1.0 - shape else 1.0 - shape + shape * y) ** (1.0 / shape)
        if x <= v + y:
            return x
    # Marsaglia and Tsang's method.
    d = shape - 1.0 / 3.0
    while True:
        x = _gauss()
        v = 1.0 + x / math.sqrt(9.0 * d)
        if v > 0:
            v, u = v * v * v, next_double()
            if u < 1.0 - 0.0331 * x**4 or np.log(u) < 0.5 * x * x + d * (1.0 - v + math.log(v)):
                return d * v


def _beta(a: Any, b: Any) -> Any:
    # Jöhnk's method.
    while a <= 1 and b <= 1:
        u, v = next_double(), next_double()
        x, y = u ** (1 / a), v ** (1 / b)
        if 0 < x + y <= 1:
            return x / (x + y)
        if x + y == 0 and u + v > 0:
            return float(1 / (1 + np.exp(np.log(v) / b - np.log(u) / a)))
    x = _gamma(a)
    return x / (x + _gamma(b))


def _poisson(mean: float) -> Any:
    if not mean >= 0:
        raise ValueError("lam < 0 or lam is NaN")
    if mean == 0:
        return 0
    if mean < 10:
        count, product, limit = 0, next_double(), math.exp(-mean)
        while product > limit:
            count, product = count + 1, product * next_double()
        return count
    # Hörmann's transformed rejection.
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    while True:
        u, v = next_double() - 0.5, next_double()
        margin = 0.5 - abs(u)
        k = math.floor((2 * a / margin + b) * u + mean + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return k
        if k >= 0 and (margin >= 0.013 or v <= margin):
            hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
            if np.log(v * hat) <= k * math.log(mean) - mean - math.lgamma(k + 1):
                return k


def random(size: Any = None) -> Any:
    return _many(size, float, next_double)


def rand(*shape: Any) -> Any:
    return random(shape or None)


def standard_normal(size: Any = None) -> Any:
    return _many(size, float, _gauss)


def randn(*shape: Any) -> Any:
    return standard_normal(shape or None)


def uniform(low: float = 0.0, high: float = 1.0, size: Any = None) -> Any:
    return _many(size, float, lambda: float(low) + (float(high) - float(low)) * next_double())


def normal(loc: float = 0.0, scale: float = 1.0, size: Any = None) -> Any:
    if float(scale) < 0:
        raise ValueError("scale < 0")
    return _many(size, float, lambda: float(loc) + float(scale) * _gauss())


def lognormal(mean: float = 0.0, sigma: float = 1.0, size: Any = None) -> Any:
    return _many(size, float, lambda: float(np.exp(normal(mean, sigma))))


def exponential(scale: float = 1.0, size: Any = None) -> Any:
    if float(scale) < 0:
        raise ValueError("scale < 0")
    return _many(size, float, lambda: float(scale) * _exponential())


def standard_exponential(size: Any = None) -> Any:
    return exponential(1.0, size)


def gamma(shape: float, scale: float = 1.0, size: Any = None) -> Any:
    if float(scale) < 0:
        raise ValueError("scale < 0")
    return _many(size, float, lambda: float(scale) * _gamma(float(shape)))


def standard_gamma(shape: float, size: Any = None) -> Any:
    return gamma(shape, 1.0, size)


def poisson(lam: float = 1.0, size: Any = None) -> Any:
    return _many(size, int, lambda: _poisson(float(lam)))


def randint(low: Any, high: Any = None, size: Any = None) -> Any:
    start, stop = (0, int(low)) if high is None else (int(low), int(high))
    if start >= stop:
        raise ValueError("low >= high")
    return _many(size, int, lambda: start + _up_to(stop - 1 - start))


def beta(a: Any, b: Any, size: Any = None) -> Any:
    if not (a > 0 and b > 0):
        raise ValueError("a <= 0 or b <= 0")
    return _many(size, float, lambda: _beta(float(a), float(b)))


def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    count = int(a) if np.ndim(a) == 0 else len(a)
    if p is not None:
        if not replace:
            raise NotImplementedError("njit does not support choice with p and no replacement")
        edges = np.cumsum(np.asarray(p, float))
        if len(edges) != count or np.min(p) < 0 or not abs(edges[-1] - 1) <= 1.5e-8:
            raise ValueError("p must have a probability for each choice, and sum to 1")
        picks = np.searchsorted(edges / edges[-1], random(size), "right")
        picks = int(picks) if size is None else picks
    elif replace:
        picks = randint(count, None, size)
    elif size is None:
        picks = int(permutation(count)[0])
    else:
        picks = np.empty(size, int)
        picks[...] = permutation(count)[: picks.size].reshape(picks.shape)
    return picks if np.ndim(a) == 0 else np.asarray(a)[picks]


def shuffle(x: Any) -> None:
    for i in range(len(x) - 1, 0, -1):
        j = _up_to(i)
        if np.ndim(x) > 1:
            x[i], x[j] = x[j].copy(), x[i].copy()
        else:
            x[i], x[j] = x[j], x[i]


def permutation(x: Any) -> Any:
    result = np.arange(x) if np.ndim(x) == 0 else np.array(x)
    shuffle(result)
    return result


random_sample = ranf = sample = random
