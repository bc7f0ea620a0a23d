"""Traces the numbers in a test back through the source, to the expressions that they came from."""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Optional, Union

from .rounds import Site

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SIZES = frozenset({"len", "ndim", "numel", "shape", "size"})
"""These are real, whatever values the thing holds."""
MOST_STEPS_BACK = 6
Located = Union[ast.expr, ast.stmt, ast.excepthandler]
Function = Optional[ast.AST]
Line = tuple[str, int]


def site_of(path: str, node: Located) -> Site:
    return f"{path}:{node.lineno}:{node.col_offset}-{node.end_col_offset}"


def last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def variable_name(node: ast.AST) -> str:
    """`state["wait"]` counts as an attribute."""
    key = node.slice.value if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) else None
    return key if isinstance(key, str) else last_name(node)


def parts(node: ast.AST) -> Iterator[ast.expr]:
    """The expression and those within it whose values matter to it."""
    if isinstance(node, ast.expr):
        if last_name(node.func if isinstance(node, ast.Call) else node) in SIZES and not isinstance(node, ast.Name):
            return
        yield node
    for child in ast.iter_child_nodes(node):
        yield from parts(child)


class Expression(NamedTuple):
    file: File
    function: Function
    node: ast.expr

    @property
    def lines(self) -> Iterator[Line]:
        return ((self.file.path, line) for line in range(self.node.lineno, (self.node.end_lineno or 0) + 1))


class Setting(NamedTuple):
    """An assignment, a result, or a call that fills an object, as `losses.append(loss)` does."""

    values: list[Expression]
    tests: list[Expression]
    """Of the branches that it lies in."""


class File:
    """Order is ignored, and attributes and functions are known by their names alone."""

    def __init__(self, path: str, source: str | bytes) -> None:
        self.path = path
        self.variables: dict[tuple[Function, str], list[Setting]] = defaultdict(list)
        self.members: dict[str, list[Setting]] = defaultdict(list)
        self.parameters: set[tuple[Function, str]] = set()
        self.tests: dict[Site, Expression] = {}
        self.calls: dict[int, list[Expression]] = defaultdict(list)
        """The arguments of the calls that each line is a part of."""
        self._globals: set[tuple[Function, str]] = set()
        self._read(ast.parse(source, path), None, [])

    def _set(self, target: ast.AST, function: Function, setting: Setting) -> None:
        if isinstance(target, ast.Name):
            self.variables[None if (function, target.id) in self._globals else function, target.id].append(setting)
        elif name := variable_name(target):
            self.members[name].append(setting)
        elif isinstance(target, (ast.Subscript, ast.Starred)):
            self._set(target.value, function, setting)
        for element in getattr(target, "elts", ()):
            self._set(element, function, setting)

    def _assign(self, target: ast.expr, value: ast.expr, function: Function, tests: list[Expression]) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            for pair in zip(target.elts, value.elts):
                self._assign(*pair, function, tests)
        else:
            self._set(target, function, Setting([Expression(self, function, value)], tests))

    def _read_call(self, call: ast.Call, function: Function) -> list[Expression]:
        given = [Expression(self, function, each) for each in (*call.args, *(each.value for each in call.keywords))]
        for _, line in Expression(self, function, call).lines:
            self.calls[line] += given
        return given

    def _read(self, node: ast.AST, function: Function, tests: list[Expression]) -> None:
        if isinstance(node, FUNCTIONS):
            function, tests = node, []
        elif isinstance(node, ast.arg) and node.arg != "self":
            self.parameters.add((function, node.arg))
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            self._globals.update((function, name) for name in node.names)
        elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value is not None:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, node.value, function, tests)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._assign(node.target, node.iter, function, [])
        elif isinstance(node, ast.Return) and node.value is not None and isinstance(function, FUNCTIONS):
            self.members[function.name].append(Setting([Expression(self, function, node.value)], tests))
        elif isinstance(node, (ast.Compare, ast.Call)):
            self.tests[site_of(self.path, node)] = Expression(self, function, node)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            owner, given = getattr(node.value.func, "value", None), self._read_call(node.value, function)
            if owner is not None and last_name(owner) != "self":
                self._set(owner, function, Setting(given, tests))
        elif isinstance(node, ast.Call):
            self._read_call(node, function)
        within = [*tests, Expression(self, function, node.test)] if isinstance(node, ast.If) else tests
        for child in ast.iter_child_nodes(node):
            self._read(child, function, within)

    def local(self, function: Function, name: str) -> list[Setting]:
        is_local = (function, name) in self.variables or (function, name) in self.parameters
        return self.variables.get((function if is_local else None, name), [])


class Flows:
    def __init__(self) -> None:
        self.sources: dict[str, str | bytes] = {}
        """Of the files that have probes. Few are ever read."""
        self._files: dict[str, File] = {}

    def add(self, path: str, source: str | bytes) -> None:
        self.sources[path] = source
        self._files.pop(path, None)

    def _file(self, path: str) -> File | None:
        if path not in self._files and path in self.sources:
            self._files[path] = File(path, self.sources[path])
        return self._files.get(path)

    def test_at(self, site: Site) -> Expression | None:
        file = self._file(site.rsplit(":", 2)[0])
        return file.tests.get(site) if file is not None else None

    def _settings(self, expression: Expression, part: ast.expr, others: Collection[str]) -> Iterator[Setting]:
        file, name = expression.file, variable_name(part)
        if isinstance(part, ast.Name):
            is_variable = bool(file.local(expression.function, name)) or (expression.function, name) in file.parameters
            yield from file.local(expression.function, name) if is_variable else file.members.get(name, ())
        elif name in file.members:
            yield from file.members[name]
        elif name:
            for other in filter(None, map(self._file, others)):
                yield from other.members.get(name, ())

    def origins(
        self, start: Expression, callers: Sequence[Line] = (), with_tests: bool = False, others: Collection[str] = ()
    ) -> Iterator[Expression]:
        """`callers` are the lines through which its function was called, and `others` the files that may set attributes."""
        seen, queue = {start.node}, deque([(start, tuple(callers), MOST_STEPS_BACK)])
        while queue:
            expression, callers, steps = queue.popleft()
            yield expression
            found: list[tuple[Expression, tuple[Line, ...], int]] = []
            for part in parts(expression.node) if steps else ():
                for setting in self._settings(expression, part, others):
                    for each in setting.values + (setting.tests if with_tests else []):
                        found.append((each, tuple(callers) if each.function is expression.function else (), steps - 1))
                if callers and (expression.function, last_name(part)) in expression.file.parameters:
                    caller = self._file(callers[0][0])
                    given = caller.calls.get(callers[0][1], ()) if caller is not None else ()
                    found += [(each, tuple(callers[1:]), steps) for each in given]
            for entry in found:
                if entry[0].node not in seen:
                    seen.add(entry[0].node)
                    queue.append(entry)


FLOWS = Flows()
