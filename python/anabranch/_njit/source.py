"""A function's syntax tree, with its variables and where each is still needed."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType

from anabranch._njit.run import UnsupportedError

Names = frozenset[str]
Comprehension = ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_COLLECTED = "<list>"


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes in these, without the insides of nested scopes."""
    for node in nodes:
        yield node
        if not isinstance(node, _FUNCTIONS + _COMPREHENSIONS):
            yield from _own_nodes(ast.iter_child_nodes(node))


def assigned(nodes: Iterable[ast.AST]) -> Names:
    names = set()
    for node in _own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return frozenset(names)


def _mentioned(*nodes: ast.AST) -> Names:
    return frozenset(it.id for node in nodes for it in ast.walk(node) if isinstance(it, ast.Name))


def _read(*nodes: ast.AST) -> Names:
    names = (it for node in nodes for it in ast.walk(node) if isinstance(it, ast.Name))
    return frozenset(it.id for it in names if not isinstance(it.ctx, ast.Store))


def _overwritten(target: ast.AST) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return frozenset().union(*map(_overwritten, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


def _as_loops(node: Comprehension) -> list[ast.stmt]:
    """The body of a function that takes the first iterable, and gives the comprehension's list."""
    collected = ast.Name(_COLLECTED, ast.Load())
    append = ast.Attribute(collected, "append", ast.Load())
    element = (
        ast.Tuple([node.key, node.value], ast.Load())
        if isinstance(node, ast.DictComp)
        else node.elt
    )
    inner: ast.stmt = ast.Expr(ast.Call(append, [element], []))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            inner = ast.If(test, [inner], [])
        iterable = (
            ast.Name("<iterable>", ast.Load()) if clause is node.generators[0] else clause.iter
        )
        inner = ast.For(clause.target, iterable, [inner], [])
    start = ast.Assign([ast.Name(_COLLECTED, ast.Store())], ast.List([], ast.Load()))
    body = [start, inner, ast.Return(collected)]
    return [ast.fix_missing_locations(ast.copy_location(it, node)) for it in body]


class Code:
    """A function, a lambda or a comprehension."""

    def __init__(self, node: ast.AST, file: str) -> None:
        self.node, self.file = node, file
        if isinstance(node, _COMPREHENSIONS):
            self.body, parameters = _as_loops(node), ["<iterable>"]
        else:
            assert isinstance(node, _FUNCTIONS)
            body = node.body
            self.body = (
                body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
            )
            parameters = [
                it.arg for it in ast.iter_child_nodes(node.args) if isinstance(it, ast.arg)
            ]
        own = list(_own_nodes(self.body))
        outer = {
            name for it in own if isinstance(it, ast.Nonlocal | ast.Global) for name in it.names
        }
        self.variables = (assigned(self.body) | set(parameters)) - outer
        self.nested = {
            it: Code(it, file) for it in own if isinstance(it, _FUNCTIONS + _COMPREHENSIONS)
        }
        self._captured = _mentioned(*(it for it in own if isinstance(it, _FUNCTIONS)))
        self._needed: dict[ast.AST, Names] = {}
        self._before(self.body, frozenset(), frozenset(), frozenset())
        self.assigned_in = {it: assigned([it]) for it in own if isinstance(it, ast.For | ast.While)}

    def unused(self, node: ast.AST) -> Names:
        """The variables that nothing reads after a statement, or at the head of a loop's body."""
        return self.variables - self._needed[node] - self._captured

    def is_captured(self, name: str) -> bool:
        return name in self._captured

    def unused_in_loop(self, loop: ast.For | ast.While) -> Names:
        return self.unused(loop.iter if isinstance(loop, ast.For) else loop.test)

    def _before(self, block: Sequence[ast.stmt], live: Names, ends: Names, repeats: Names) -> Names:
        """What is live before `block`, given what is after it, a `break` and a `continue`."""
        for node in reversed(block):
            self._needed[node] = live | ends | repeats
            if isinstance(node, ast.If):
                arms = (self._before(arm, live, ends, repeats) for arm in (node.body, node.orelse))
                live = _read(node.test).union(*arms)
            elif isinstance(node, ast.For | ast.While):
                live = self._before_loop(node, live, self._before(node.orelse, live, ends, repeats))
            elif isinstance(node, ast.Break | ast.Continue):
                live = ends if isinstance(node, ast.Break) else repeats
            elif isinstance(node, ast.Return | ast.Raise):
                live = _read(node)
            elif isinstance(node, ast.Assign):
                live = live.difference(*map(_overwritten, node.targets)) | _read(node)
            else:
                live |= _mentioned(node)
        return live

    def _before_loop(self, node: ast.For | ast.While, after: Names, at_else: Names) -> Names:
        header = node.iter if isinstance(node, ast.For) else node.test
        target = node.target if isinstance(node, ast.For) else header
        head = at_else | after | _read(target)
        # What a trip reads before it writes does not depend on what comes after the trip.
        grown = head | (self._before(node.body, head, after, head) - _overwritten(target))
        if grown != head:
            self._before(node.body, grown, after, grown)
        self._needed[header] = grown
        return grown | _read(header)


@functools.lru_cache(16)
def _definitions(text: str) -> dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]]:
    found: dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(it.lineno for it in node.decorator_list)])
            found.setdefault((first, node.name), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
    return found


def code_of(function: FunctionType) -> Code:
    file = function.__code__.co_filename
    linecache.checkcache(file)
    return _code(function.__code__, file, "".join(linecache.getlines(file, function.__globals__)))


@functools.lru_cache(1024)
def _code(code: CodeType, file: str, text: str) -> Code:
    def fits(node: ast.FunctionDef | ast.Lambda) -> bool:
        names = tuple(it.arg for it in (*node.args.posonlyargs, *node.args.args))
        return names == code.co_varnames[: code.co_argcount]

    try:
        nodes = list(filter(fits, _definitions(text).get((code.co_firstlineno, code.co_name), [])))
    except SyntaxError:
        nodes = []
    if len(nodes) != 1:
        advice = "put each lambda on its own line" if nodes else "define it in a file or a notebook"
        raise UnsupportedError(
            f"{file}:{code.co_firstlineno}: njit cannot find the source of {code.co_name}; {advice}"
        )
    return Code(nodes[0], file)
