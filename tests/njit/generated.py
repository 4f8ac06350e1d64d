"""Seeded random functions in the Python that `njit` takes, as source text."""

import random

INTS, FLOATS, VECTORS = ["i", "j", "k"], ["x", "y"], ["u", "v", "w"]

HEADER = """\
import math
import numpy as np


def bump(target, at, by):
    for n in range(len(target)):
        if n == at:
            target[n] += by
            return n
    return -1


def function(a, b, m, c, i, x):
    j, k, y, out = 2, -1, 0.5, [0]
    u, v, w = a, b.copy(), m[1]

    def nudge(by):
        nonlocal y
        y = y * 0.5 + by
        return y > 0

"""
"""`a`, `b` and the rows of `m` are float vectors of one length, and `c` holds integers."""


class Writer:
    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0

    def one(self, *options):
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def index(self):
        """Seldom out of range."""
        if self.rng.random() < 0.03:
            return self.integer(1)
        return self.one("0", "-1", "2", *[lambda: f"{self.integer(1)} % 7 - 3"] * 3)

    def integer(self, depth=2):
        if depth == 0:
            return self.one(*INTS, *INTS, "1", "3", "-2", "len(u)", "len(out)")
        a, b, test = self.integer(depth - 1), self.integer(depth - 1), self.test
        return self.one(
            a,
            f"({a} {self.one('+', '-', '*', '&', '^', '|')} {b})",
            f"({a} {self.one('//', '%')} {self.one('3', '-5', '4', f'(abs({b}) + 1)')})",
            f"{self.one('min', 'max')}({a}, {b})",
            f"({a} >> 1)",
            f"c[{a} % len(c)]",
            f"out[{a} % len(out)]",
            lambda: f"({a} if {test(depth - 1)} else {b})",
            lambda: f"int({self.number(0)} * 3)",
        )

    def number(self, depth=2):
        if depth == 0:
            return self.one(*FLOATS, *FLOATS, "0.25", "-1.5")
        a, b = self.number(depth - 1), self.number(depth - 1)
        return self.one(
            f"({a} {self.one('+', '-', '*')} {b})",
            f"({a} / (1 + {b} * {b}))",
            f"{self.one('min', 'max')}({a}, {b})",
            f"math.sqrt(abs({a}))",
            lambda: f"({a} * {self.integer(0)})",
            lambda: f"{self.one(*VECTORS, 'a')}[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
            lambda: f"{self.view()}.max()",
        )

    def test(self, depth=2):
        def compare():
            return self.one("<", "<=", ">", "!=")

        if depth == 0:
            return self.one(f"{self.integer(0)} {compare()} {self.integer(0)}", "x < y", "j & 1")
        return self.one(
            lambda: f"{self.integer(1)} {compare()} {self.integer(1)}",
            lambda: f"{self.number(1)} {compare()} {self.number(1)}",
            lambda: f"{self.integer(0)} < {self.integer(1)} {compare()} {self.integer(0)}",
            lambda: f"({self.test(depth - 1)} {self.one('and', 'or')} {self.test(depth - 1)})",
            lambda: f"not ({self.test(depth - 1)})",
            lambda: f"nudge({self.number(0)})",
            lambda: f"{self.integer(0)} in out",
        )

    def view(self):
        vector = self.one(*VECTORS)
        rows = [lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]"]
        return self.one(vector, vector, "a", "b", f"{vector}[::-1]", *rows)

    def vector(self):
        return self.one(self.view, self.view, lambda: f"{self.view()} * 0.5 + {self.view()} * 0.25")

    def simple(self):
        i, x, u, v = self.one(*INTS), self.one(*FLOATS), *self.rng.sample(VECTORS, 2)
        cut = self.one("1:", ":-2", "::2", "i % 3 : 5", "j::-1", "1 :: abs(k) + 1")
        return self.one(
            lambda: f"{i} = {self.integer()} % 19 - 6",
            lambda: f"{i} += 1",
            lambda: f"{x} = {self.number()} % 4",
            lambda: f"i, j = j, {self.integer(1)} % 11",
            lambda: f"{u} = {self.vector()}",
            lambda: f"{u}, {v} = {v}, {u}",
            lambda: f"{u}[{self.index()}] {self.one('=', '+=', '-=')} {self.number()} % 2",
            lambda: f"{u}[{self.index()}], {v}[0] = {v}[0], {u}[-1]",
            lambda: f"m[{self.index()}, {self.index()}] = {self.number(1)} % 2",
            lambda: f"c[{self.index()}] = {self.integer()} % 9",
            lambda: f"{u}[{cut}] = {self.one(self.number(0), f'{v}[{cut}] * 1')}",
            lambda: f"{u} {self.one('+=', '-=')} 0.125 * {self.view()}",
            lambda: f"{u}[{v} > {x}] *= 0.5",
            lambda: f"out.append({self.integer(1)} % 13)",
            lambda: f"{i} = out.pop() if len(out) > 1 else 0",
            lambda: f"{i} = bump({self.view()}, {self.integer(0)}, {x})",
        )

    def block(self, depth, in_loop):
        lines = [it for _ in range(self.rng.randint(1, 3)) for it in self.statement(depth, in_loop)]
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        if depth == 0 or self.rng.random() < 0.4:
            return [self.simple()]
        kind = self.one("if", "if", "jump", "jump", "for", "for", "while")
        if kind == "jump":
            jumps = ["break", "continue"] * 3 * in_loop + ["return i, x, v, out"] * 2
            if self.rng.random() < 0.1:
                return [self.one(f"assert {self.test()}, 'no'", "if k == j: raise KeyError('k')")]
            return [f"if {self.test()}:", f"    {self.simple()}", f"    {self.one(*jumps)}"]
        if kind == "if":
            lines = [f"if {self.test()}:"]
        elif kind == "for":
            lines = [f"for {self.header()}:"]
        else:
            self.loops += 1
            fuel = f"fuel{self.loops}"
            lines = [f"{fuel} = 4", f"while {fuel} and ({self.test(1)}):", f"    {fuel} -= 1"]
        lines += self.block(depth - 1, in_loop or kind != "if")
        if self.rng.random() < 0.35:
            lines += ["else:", *self.block(depth - 1, in_loop)]
        return lines

    def header(self):
        i, x = self.one(*INTS), self.one(*FLOATS)
        return self.one(
            f"{i} in range(3)",
            f"{i} in range(1, len(a) - 1)",
            lambda: f"{i} in range({self.integer(1)} % 5, {self.one('-1, -1', '7, 2', '4')})",
            f"{i} in reversed(range(abs(j) % 4))",
            lambda: f"{x} in {self.view()}",
            lambda: f"{i}, {x} in enumerate({self.view()})",
            lambda: f"{i}, {x} in zip(c, {self.view()})",
            lambda: f"{i} in np.nonzero({self.view()} > {x})[0]",
            f"{i} in out[:3]",
            "w in m",
        )


def source(seed):
    writer = Writer(seed)
    body = [line for _ in range(2) for line in writer.block(3, False)]
    return HEADER + "\n".join(body) + "\n    return i + j + k, x + y, u, out\n"
