"""Each function here must give under `njit` what it gives under CPython."""

import cmath
import collections
import heapq
import math

import numpy as np
import pytest
from agreement import agree

RNG = np.random.default_rng(0)
X, Y, M = RNG.normal(size=7), RNG.normal(size=7), RNG.normal(size=(5, 6))
K = np.array([3, -1, 4, 1, -5, 9, 2])
TABLE, WEIGHTS, Point = np.arange(5.0), [1, 2, 3], collections.namedtuple("Point", "x y")
CASES = []


def case(*calls, **options):
    def register(function):
        CASES.append(pytest.param(function, calls, options, id=function.__name__))

    return register


@case((K, 4), (K, 8), (K[:0], 1))
def search_that_may_give_none(a, wanted):
    for i, x in enumerate(a):
        if x == wanted:
            return i


@case((K,), (-abs(K),))
def best_starts_as_none(a):
    best = None
    for x in a:
        if x > 0 and (best is None or x < best):
            best = x
    return -1.0 if best is None else float(best)


@case((0,), (3,))
def a_variable_may_have_no_value(n):
    for i in range(n):
        last = i * i
    return last


@case((30,), (2,))
def loops_with_else(n):
    primes = []
    for k in range(2, n):
        for p in primes:
            if k % p == 0:
                break
        else:
            primes.append(k)
    while n > 3:
        n -= 4
        if n == 14:
            break
    else:
        n = -1
    return primes, n


@case((10, -7, -3), (0, 9, 4), (3, 3, 1), (1, 5, 0))
def ranges(start, stop, step):
    r = range(start, stop, step)
    return [i for i in r], [i for i in reversed(r)], len(r), 4 in r


@case((-7, 2), (7, -2), (2**40 + 1, 3), (5, 0), (-(2**62), 7))
def integers(a, b):
    by_constants = a // 7, a % 7, a // 1_000_000_007, a % 10, a // 2
    return a // b, a % b, divmod(a, b), a / b, b**3, 2 ** abs(b), ~a, a >> 1, by_constants


@case((12345,), (2**62,))
def overflow_under_a_mask(state):
    for _ in range(9):
        state = (state * 6364136223846793005 + 1442695040888963407) & 0x7FFFFFFFFFFF
    return state, pow(state % 1000, 77, 1009), math.gcd(state, 360), state.bit_length()


@case((np.uint64(88172645463325252), np.uint8(200), np.float32(0.1), K.astype(np.int32)))
def narrow_dtypes(x, small, single, a):
    x ^= x << np.uint64(13)
    x = x * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF
    total = 0.0
    for it in a:
        total += single * 3
        a[0] += it
    return x, small + small, small > 300, total, a * single, a / 2, a + True, np.int8(a[1])


@case((0.5,), (-0.5,), (0.0,), (900.0,), rtol=1e-12)
def functions_of_math(x):
    rounded = math.floor(x), math.ceil(x), round(x), int(x), round(x / 3, 2)
    return math.log(x), math.exp(x), 1 / x, math.atan2(x, 2), math.gamma(-x), x**1.5, rounded


@case((3.7, 2000))
def chaos_needs_each_rounding(r, n):
    x, v = 0.3, np.full(40, 0.3)
    for _ in range(n):
        x, v = r * x * (1 - x) + 1e-9, r * v * (1 - v) + 1e-9
    return x, v


@case((0.3, 0.4), rtol=1e-12)
def complex_numbers(a, b):
    z = complex(a, b)
    for _ in range(7):
        z = z * z + 0.1j
    return z, abs(z), z.real, z.conjugate(), cmath.exp(z)


@case((M, 1), (M, -2), (M, 5), (np.asfortranarray(M), 0), (M[::2, 1:], 1))
def views_write_through(m, i):
    row, column = m[i], m[:, i]
    row[1:] += column[0]
    column[::-1] = np.arange(len(column))
    m.T[0, 1:3] = 7
    m[1:-1, 1:-1] *= m[2:, :-2]
    m[..., None][0, 0, 0] = -1
    return row, m[::-1, i::2], m.T


@case((X, 3), (X, 0))
def overlapping_parts(a, k):
    a[1:] += a[:-1]
    a[k:], a[:k] = a[: len(a) - k].copy(), -1
    grid = a[:6].reshape(2, -1)
    grid[1] = grid[0]
    grid.ravel()[0] = 9


@case((X, K), (X[:3], K))
def masks_and_index_arrays(a, k):
    a[k > 2] = 0
    a[np.array([0, 0, 1])] += 1
    a[a < 0] *= -2
    return a[k % 3], a[a > 0.5], np.nonzero(k)[0], np.where(k > 0, a, 0), np.where(k < 0)


@case((X, 0), (X, 3), (X, 4))
def buffers_swap_with_an_argument(u, steps):
    v = np.zeros_like(u)
    for _ in range(steps):
        for i in range(1, len(u)):
            v[i] = u[i] + u[i - 1]
        u, v = v, u
    return u


@case((X, Y, True), (X, Y, False), (X, X, True))
def the_run_decides_what_is_shared(a, b, flag):
    c = a if flag else b[::-1]
    c[0] = 5
    a[1] = 6
    return c.sum() - c.sum() + c[1], b[1]


@case((M, X[:6]), rtol=1e-12)
def numpy_functions(m, v):
    square = m @ m.T + np.eye(len(m))
    np.fill_diagonal(square, 9.0)
    np.add(v, 1, out=v)
    v.sort()
    return (
        np.linalg.solve(square, m @ v),
        (m.sum(axis=0), m.mean(), np.argmax(m), m.std(), np.linalg.norm(v), np.dot(v, v)),
        (np.concatenate((v, m[0])), np.cumsum(v), np.argsort(m[0]), np.clip(v, 0, 1)),
        (np.linspace(0, 1, len(v)), np.searchsorted(v, 0.5), np.outer(v, v), np.diag(square)),
        (m.astype(np.int32), m.flatten(), np.roll(v, 2), np.array([[1, v[0]], [2, 3]])),
        [m[i] for i in np.ndindex(m.shape)],
    )


@case((K,), (K[:1],))
def lists_of_all_kinds(a):
    stack, pairs, rows, fixed = [], [], [], [0] * len(a)
    for i, x in enumerate(a):
        while stack and a[stack[-1]] < x:
            fixed[stack.pop()] = i
        stack.append(i)
        pairs.append((x, 0.5 * i))
        rows.append(a[: i + 1] * 2)
    stack.insert(0, 7)
    stack += [8, 9]
    del stack[1]
    stack.reverse()
    return stack + fixed[::2], sorted(pairs, reverse=True), rows, max(pairs), sum(x for x in fixed)


@case(([3, 1, 2], [X, Y]), ([5], [X, Y]))
def list_arguments(numbers, vectors):
    numbers.append(len(numbers))
    numbers.sort(key=lambda it: -it)
    for vector in vectors:
        vector[0] = numbers[0]
    return numbers.index(3)


@case((20,))
def a_list_grows_while_it_is_looped_over(n):
    queue = [1]
    for x in queue:
        if 2 * x < n:
            queue.extend((2 * x, 2 * x + 1))
    return np.array(queue), any(x > 30 for x in queue), all([x > 0 for x in queue])


@case((X,))
def heaps(a):
    heap = [(x, i) for i, x in enumerate(a)]
    heapq.heapify(heap)
    heapq.heappush(heap, (a[0] / 2, -1))
    return [heapq.heappop(heap)[1] for _ in range(4)], heap


@case((K,), (K[:0],))
def dicts_and_sets(a):
    counts, seen, memo = {}, set(), {(0, 0): 0.5}
    for x in a:
        counts[x % 3] = counts.get(x % 3, 0) + 1
        if abs(x) not in seen:
            seen.add(abs(x))
        memo[int(x), 1] = memo[0, 0] + len(seen)
    return counts, sorted(seen), [k for k, v in memo.items() if v > 2], counts[0]


@case((300,))
def dicts_grow_and_shrink(n):
    squares = {i * 37 % 101: i * i for i in range(n)}
    for i in range(0, n, 3):
        if i in squares and i % 2:
            del squares[i]
    squares[3] = squares.pop(4, -1) + squares.setdefault(1000, 5)
    return squares, len(squares), sum(squares.values())


@case((K, Point(1.0, 2), np.sin), rtol=1e-14)
def functions_and_tuples(a, point, wave):
    def scaled(x, *more, by=2):
        return x * by + len(more)

    first, *rest = point
    moves = ((0, 1), (1, 0), (-1, 0))
    dx, dy = moves[a[0] % 3]
    return Point(scaled(first, 1, 2), scaled(*rest, by=dx + dy)), wave(TABLE)[WEIGHTS[a[3]]]


@case((X, 2), (X, 7), (X, -8))
def writes_before_a_failure_stay(a, i):
    a[0] = 1
    assert i != 2, "not two"
    a[i]
    a[1] = 2


@case((M, 0, 6), (M, 5, 0), (M, -1, -7), (M, 2**62, 0), (M, -5, -6))
def each_axis_is_checked(m, i, j):
    return m[i, j]


@case((np.array(2.0), np.zeros((0, 3))))
def arrays_without_axes_or_elements(x, empty):
    x += 1
    return x * 2, float(x), empty.sum(axis=0), empty[1:].T.shape


@case((1,), (2**32,), rtol=1e-12)
def random_numbers(seed):
    np.random.seed(seed)
    deck, total = np.arange(9), 0.0
    np.random.shuffle(deck)
    for _ in range(400):
        total += np.random.random() + np.random.randint(5) + np.random.normal(1, 2)
    wide = np.random.randint(-5, 2**40, 3), np.random.choice(deck), np.random.rand(2, 2)
    return deck, total, wide, np.random.exponential(2), np.random.uniform(-1, 1, 3)


@case((0.4, 3), (2.5, 40), rtol=1e-12)
def rejection_samplers(shape, mean):
    np.random.seed(5)
    picks = np.random.choice(3, 9, p=np.array([0.2, 0, 0.8])), np.random.choice(X, 4, False)
    return (
        np.random.gamma(shape, 2, 50),
        np.random.poisson(mean, 50),
        np.random.beta(shape, 0.5, 9),
        picks,
    )


@case((X, 3), (X, 4), (X[:2], 5), rtol=1e-12)
def functions_on_sizes_of_the_run(a, n):
    smoothed = [np.convolve(a, Y[:n], mode) for mode in ("full", "same", "valid")]
    edited = np.delete(a, 1), np.insert(a, -1, 2), np.diag(a, -1), np.digitize(a, (1, 0, -1))
    return smoothed, edited, np.array_equal(a, X), math.isclose(a[0], X[0])


@case((5, 3), (5, -3), (40, 7), (4, 0), (3, 1))
def remainders_near_their_divisor(n, divisor):
    return [(i - n) % divisor for i in range(3 * n)]


@case((RNG.normal(size=(6, 70)),), (M,))
def rows_written_from_rows_that_they_overlap(a):
    for i in range(1, len(a)):
        a[i] = a[i] * 0.5 + a[i - 1]
        a[i, 1:] = a[i, :-1] + 1
        a[i, :-1] = a[i, 1:] - a[i, :-1]
    return a.sum(axis=1) > 0


@case((RNG.normal(size=(300, 200)), 0), (RNG.normal(size=(300, 200)), 1), (M, 0))
def long_trips_that_write_their_own_rows_or_anothers(a, back):
    out = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(1, a.shape[1]):
            for _ in range(20):
                out[i, j] = out[i - back, j - 1] * 0.5 + out[i, j] * 0.25 + a[i, j]
    return out


@pytest.mark.parametrize(("function", "calls", "options"), CASES)
def test_it_agrees_with_cpython(function, calls, options):
    agree(function, *calls, **options)
