"""Finds the tests that can end a loop or the run, and those that guard a branch. `metrics` decides what they give."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .flows import FUNCTIONS, last_name, variable_name

STOP = re.compile(r"stop|terminate|exit|quit|done|finish|converged|halt|abort|set_trace|breakpoint", re.I)
"""For a flag or a call whose loop is in another file. Under any other name it takes a second recording to find."""
OUTPUT = re.compile(r"print|info|debug|warn|write|format|log")
ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Exit(NamedTuple):
    goes_on: bool
    """The outcome with which the run continues."""
    loop: ast.expr | None
    """The head of the one that it ends, if that is in the same function."""


class Placed(NamedTuple):
    statement: ast.stmt
    loop: ast.expr | None
    function: str
    """For `__call__`, the name of its class."""


class Tests(NamedTuple):
    exits: dict[ast.expr, Exit]
    gates: dict[ast.expr, tuple[bool, ...]]
    """The outcomes that lead to more work, with the most work first."""
    signals: set[ast.expr]
    """Those whose outcome is handed on, and so may end a loop in another file."""


def head_of(loop: ast.For | ast.While) -> ast.expr:
    return loop.target if isinstance(loop, ast.For) else loop.test


def _placed(body: Sequence[ast.stmt], loop: ast.expr | None = None, function: str = "") -> Iterator[Placed]:
    for statement in body:
        yield Placed(statement, loop, function)
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            yield from _placed(statement.body, None, function if statement.name == "__call__" else statement.name)
            continue
        inner = head_of(statement) if isinstance(statement, (ast.For, ast.While)) else loop
        for name in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _placed(getattr(statement, name, ()), inner if name == "body" else loop, function)


def _terms(test: ast.expr, outcome: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The parts between `and`, `or` and `not`, each with its own outcome that favours the whole test's."""
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _terms(value, outcome)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _terms(test.operand, not outcome)
    else:
        yield test, outcome


def _branches(statement: ast.If) -> Iterator[tuple[Sequence[ast.stmt], bool]]:
    yield statement.orelse, False
    yield statement.body, True


def _call_in(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return last_name(statement.value.func)
    return ""


class Finder:
    def __init__(self, tree: ast.Module) -> None:
        self._statements = list(_placed(tree.body))
        self._flags: dict[str, tuple[Exit, str]] = {}
        """The variables and functions that an exit tests, each with the function in which it does."""
        self.exits: dict[ast.expr, Exit] = {}
        # The first pass learns of the flags, and the second finds where they are set.
        for placed in self._statements * 2:
            self._consider(placed)

    def _add(self, test: ast.expr, way_out: Exit, placed: Placed) -> None:
        for term, goes_on in _terms(test, way_out.goes_on):
            if isinstance(term, (ast.Compare, ast.Call)):
                self.exits[term] = Exit(goes_on, way_out.loop)
            if name := variable_name(getattr(term, "func", term)):
                self._flags[name] = Exit(goes_on, way_out.loop), placed.function

    def _flag(self, name: str, placed: Placed) -> Exit | None:
        way_out, function = self._flags.get(name, (None, ""))
        if way_out is not None:
            return way_out if function == placed.function else Exit(way_out.goes_on, None)
        return Exit(False, None) if STOP.search(name) else None

    def _result(self, statement: ast.stmt, placed: Placed) -> tuple[ast.expr, Exit] | None:
        """What it gives to a flag, by an assignment or as a function's result."""
        if isinstance(statement, ast.Assign):
            name = variable_name(statement.targets[0])
        elif isinstance(statement, ast.Return):
            name = placed.function
        else:
            return None
        way_out = self._flag(name, placed)
        return None if way_out is None or statement.value is None else (statement.value, way_out)

    def _way_out(self, branch: Sequence[ast.stmt], placed: Placed) -> Exit | None:
        for statement in branch:
            if isinstance(statement, (ast.Break, ast.Return)) and placed.loop is not None:
                return Exit(True, placed.loop)
            if isinstance(statement, ast.Raise) or STOP.search(_call_in(statement)):
                return Exit(True, None)
            value, way_out = self._result(statement, placed) or (None, None)
            if way_out is not None and isinstance(value, ast.Constant) and value.value is (not way_out.goes_on):
                return way_out
        return None

    def _consider(self, placed: Placed) -> None:
        statement = placed.statement
        if isinstance(statement, ast.If):
            for branch, outcome in _branches(statement):
                if (way_out := self._way_out(branch, placed)) is not None:
                    self._add(statement.test, Exit(not outcome, way_out.loop), placed)
        elif isinstance(statement, ast.While):
            self._add(statement.test, Exit(True, statement.test), placed)
        elif isinstance(statement, ast.Assert):
            self._add(statement.test, Exit(True, None), placed)
        elif (result := self._result(statement, placed)) is not None and not isinstance(result[0], ast.Call):
            self._add(*result, placed)

    def gates(self) -> dict[ast.expr, tuple[bool, ...]]:
        found: dict[ast.expr, tuple[bool, ...]] = {}
        for statement in (each.statement for each in self._statements):
            choice = getattr(statement, "value", None)
            if isinstance(statement, ast.If):
                test, work = statement.test, {outcome: _work_in(branch) for branch, outcome in _branches(statement)}
                work[False] += isinstance(statement.body[-1], (ast.Continue, ast.Return))
            elif isinstance(choice, ast.IfExp):
                test, work = choice.test, {True: 1, False: 1}
            else:
                continue
            outcomes = sorted(filter(work.get, work), key=lambda outcome: -work[outcome])
            for term, enters in _terms(test, True) if outcomes else ():
                if isinstance(term, ast.Compare) and isinstance(term.ops[0], ORDERINGS) and term not in self.exits:
                    found[term] = tuple(outcome == enters for outcome in outcomes)
        return found

    def signals(self) -> set[ast.expr]:
        found: set[ast.expr] = set()
        for statement in (each.statement for each in self._statements):
            if isinstance(statement, ast.If) and any(map(_is_signal, (*statement.body, *statement.orelse))):
                found.update(term for term, _ in _terms(statement.test, True))
            elif isinstance(statement, (ast.Assign, ast.Return)) and statement.value is not None:
                values = getattr(statement.value, "elts", [statement.value])
                terms = (term for value in values for term, _ in _terms(value, True))
                found.update(term for term in terms if isinstance(term, ast.Compare))
        return {term for term in found if isinstance(term, (ast.Compare, ast.Call)) and term not in self.exits}


def _is_signal(statement: ast.stmt) -> bool:
    """It sets or returns a constant, or tells an object something that needs no argument."""
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Expr):
        return isinstance(value, ast.Call) and not value.args and not value.keywords
    return isinstance(statement, (ast.Assign, ast.Return)) and isinstance(value, ast.Constant)


def _work_in(branch: Sequence[ast.stmt]) -> int:
    idle = (ast.Continue, ast.Pass, ast.If, ast.With)
    statements = (each.statement for each in _placed(branch))
    return sum(not isinstance(each, idle) and not OUTPUT.match(_call_in(each)) for each in statements)


def find(tree: ast.Module, with_gates: bool) -> Tests:
    finder = Finder(tree)
    return Tests(finder.exits, finder.gates() if with_gates else {}, finder.signals())
