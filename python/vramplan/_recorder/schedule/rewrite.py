"""Puts probes into a module's source, around its loops, comparisons, counters and random draws.

Each probe is a method of `Probes`, and leaves the code's meaning as it was until the clock skips a round.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar, cast

from . import draws, exits, lines
from .flows import Located, last_name, site_of, variable_name

PROBES = "__vramplan__"
TESTS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
ITERATORS = frozenset({"count", "cycle", "enumerate", "islice", "iter", "repeat", "zip"})
ROUNDINGS = frozenset({"ceil", "floor", "int", "round"})
SEARCHES = frozenset({"bisect", "bisect_left", "bisect_right", "searchsorted"})
CLOCKS = frozenset({"monotonic", "perf_counter", "time"})
CONSUMERS = frozenset({"list", "max", "min", "sum", "tuple"})
COMPILERS = re.compile(r"jit|vectorize|script|kernel|autotune|stencil|cfunc")
"""These read a function's bytecode, and would not know the probes."""
DISPLAYS = re.compile(r"progress_?bar|(print|show)_?progress|format_|time_?since|as_?minutes|(^|_)eta($|_)", re.I)
"""Such a function only spells numbers, and its many tests of them would hold up every skip."""
INTROSPECTION = frozenset({"getattr", "hasattr", "isinstance", "issubclass"})
BATCH = re.compile(r"batch_?(size)?$|(^|_)bs$", re.I)
BROAD_ERRORS = frozenset({"BaseException", "Exception", "RuntimeError"})
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
Node = TypeVar("Node", bound=ast.AST)


def _is_path(node: ast.AST) -> bool:
    """Whether it can be evaluated twice, as `self.state["step"]` can."""
    if isinstance(node, ast.Subscript):
        is_named = isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str)
        return is_named and _is_path(node.value)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_path(node.value))


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _may_be_number(node: ast.AST) -> bool:
    is_display = isinstance(node, (ast.JoinedStr, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.Slice, ast.Starred))
    return not is_display and (not isinstance(node, ast.Constant) or _is_number(node))


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_arithmetic(node.left) and _is_arithmetic(node.right)
    if isinstance(node, ast.Call):
        return last_name(node.func) == "len" and len(node.args) == 1 and _is_path(node.args[0])
    return _is_number(node) or _is_path(node)


def _is_remainder(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and _may_be_number(node.left)


def _may_compare(node: ast.AST) -> bool:
    """As `isclose(loss, best)` does."""
    is_pair = isinstance(node, ast.Call) and len(node.args) >= 2 and all(map(_may_be_number, node.args[:2]))
    return is_pair and last_name(cast(ast.Call, node).func) not in INTROSPECTION


def _within(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in the same frame."""
    stack = list(nodes)
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, SCOPES):
            stack.extend(ast.iter_child_nodes(node))


def _loaded(target: ast.expr) -> ast.expr:
    if isinstance(target, ast.Attribute):
        return ast.copy_location(ast.Attribute(target.value, target.attr, ast.Load()), target)
    return ast.copy_location(ast.Name(cast(ast.Name, target).id, ast.Load()), target)


class Rewriter:
    def __init__(self, path: str, tree: ast.Module, counters_only: bool) -> None:
        self._path, self._counters_only = path, counters_only
        is_own = lines.is_own(f"{path}:0:0")
        self._tests = exits.Tests({}, {}, set()) if counters_only else exits.find(tree, with_gates=is_own)
        self._scope, self._globals = 0, set[str]()
        self._rules = {
            getattr(ast, name[4:], None): getattr(self, name) for name in dir(self) if name.startswith("_on_")
        }

    def visit(self, node: Node) -> Node:
        rule = self._rules.get(type(node))
        probed = cast(Node, rule(node)) if rule is not None else self._descend(node)
        if isinstance(node, (ast.Compare, ast.Call)):
            return cast(Node, self._judged(node, cast(ast.expr, probed)))
        return probed

    def _judged(self, test: ast.expr, probed: ast.expr) -> ast.expr:
        if self._counters_only:
            return probed
        if (way_out := self._tests.exits.get(test)) is not None:
            loop = None if way_out.loop is None else site_of(self._path, way_out.loop)
            return self._probe("exit", test, probed, way_out.goes_on, loop)
        if (outcomes := self._tests.gates.get(test)) is not None:
            probed = self._probe("gate", test, probed, *outcomes)
        return self._probe("signal", test, probed) if test in self._tests.signals else probed

    def _descend(self, node: Node) -> Node:
        for name in node._fields:
            value = getattr(node, name, None)
            if isinstance(value, list):
                value[:] = [self.visit(each) if isinstance(each, ast.AST) else each for each in value]
            elif isinstance(value, ast.AST) and value._fields and name not in ("annotation", "returns", "pattern"):
                setattr(node, name, self.visit(value))
        return node

    def _probe(self, method: str, node: Located, *args: ast.expr | str | int | None) -> ast.Call:
        def here(made: Node) -> Node:
            # On one line, so that a traceback names the line that it named before.
            made.lineno = made.end_lineno = node.lineno  # type: ignore[attr-defined]
            made.col_offset = made.end_col_offset = node.col_offset  # type: ignore[attr-defined]
            return made

        function = here(ast.Attribute(here(ast.Name(PROBES, ast.Load())), method, ast.Load()))
        site = site_of(self._path, node)
        given = [each if isinstance(each, ast.expr) else here(ast.Constant(each)) for each in (site, *args)]
        return ast.copy_location(ast.Call(function, given, []), node)

    def _on_Name(self, node: ast.Name) -> ast.AST:
        return node

    def _on_Constant(self, node: ast.Constant) -> ast.AST:
        return node

    def _on_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if any(COMPILERS.search(last_name(getattr(each, "func", each))) for each in node.decorator_list):
            return node
        outer = self._scope, self._globals, self._counters_only
        self._scope, self._globals = node.lineno, set()
        self._counters_only = self._counters_only or DISPLAYS.search(node.name) is not None
        self._descend(node)
        self._scope, self._globals, self._counters_only = outer
        return node

    def _on_Global(self, node: ast.Global) -> ast.AST:
        self._globals.update(node.names)
        return node

    def _loop(self, node: ast.For | ast.While) -> ast.AST:
        kinds = {type(each) for each in _within(node.body)}
        is_suspended = bool(kinds & {ast.Yield, ast.YieldFrom, ast.Await})
        head = exits.head_of(node)
        counts_epochs = isinstance(node, ast.For) and any("epoch" in last_name(each).lower() for each in ast.walk(head))
        is_endless = isinstance(head, ast.Constant) and not kinds & {ast.Break, ast.Return, ast.Raise}
        self._branch(node) if isinstance(node, ast.While) else self._descend(node)
        if is_suspended and isinstance(node, ast.For):
            node.iter = self._probe("source", node.iter, node.iter)
        if is_suspended or ast.Call not in kinds:
            return node
        if isinstance(node, ast.For):
            node.iter = self._probe("rounds", node.iter, node.iter)
        else:
            node.test = ast.copy_location(ast.BoolOp(ast.And(), [self._probe("turn", head), node.test]), head)
        opened = ast.withitem(self._probe("loop", head, counts_epochs, is_endless), None)
        return ast.copy_location(ast.With([opened], [node]), node)

    _on_For = _on_While = _loop

    def _gathered(self, method: str, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        [clause, *others] = node.generators
        kinds = {type(each) for each in _within([node.elt])}
        self._descend(node)
        if others or clause.ifs or clause.is_async or ast.Call not in kinds or ast.Await in kinds:
            return node
        clause.iter = self._probe("rounds", clause.iter, clause.iter)
        return self._probe(method, node, self._probe("comprehension", node), node)

    def _on_ListComp(self, node: ast.ListComp) -> ast.AST:
        return self._gathered("listed", node)

    def _on_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self._descend(node)
        if not node.generators[0].is_async:
            node.generators[0].iter = self._probe("source", node, node.generators[0].iter)
        return node

    def _on_Match(self, node: ast.Match) -> ast.AST:
        values = (
            each.value for case in node.cases for each in ast.walk(case.pattern) if isinstance(each, ast.MatchValue)
        )
        cases = [each for each in values if _is_number(each)]
        self._descend(node)
        if cases:
            node.subject = self._probe("matched", node.subject, node.subject, *cases)
        return node

    def _on_Try(self, node: ast.Try) -> ast.AST:
        self._descend(node)
        for handler in () if self._counters_only else node.handlers:
            caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            if any(each is None or last_name(each) in BROAD_ERRORS for each in caught):
                probe = self._probe("caught", handler, node.lineno, node.body[-1].end_lineno)
                handler.body.insert(0, ast.copy_location(ast.Expr(probe), handler))
        return node

    def _on_Compare(self, node: ast.Compare) -> ast.AST:
        if self._counters_only:
            return self._descend(node)
        operands = [node.left, *node.comparators]
        if len(node.ops) > 1:
            # Python may not evaluate the last operand, so it must be one that does no harm.
            if (
                len(node.ops) > 2
                or not _is_arithmetic(operands[2])
                or not all(isinstance(op, TESTS) for op in node.ops)
            ):
                return self._descend(node)
            return self._probe("between", node, *(type(op).__name__ for op in node.ops), *map(self.visit, operands))
        [left, right], op = operands, node.ops[0]
        if isinstance(op, (ast.In, ast.NotIn)) and _may_be_number(left):
            found: ast.expr = self._probe("contains", node, self.visit(left), self.visit(right))
            return found if isinstance(op, ast.In) else ast.copy_location(ast.UnaryOp(ast.Not(), found), node)
        if not isinstance(op, TESTS) or not (_may_be_number(left) and _may_be_number(right)):
            return self._descend(node)
        test = type(op).__name__
        if isinstance(left, ast.BinOp) and _is_remainder(left):
            return self._probe("compare_remainder", node, test, *map(self.visit, (left.left, left.right, right)))
        return self._probe("compare", node, test, self.visit(left), self.visit(right))

    def _as_test(self, node: ast.expr) -> ast.expr:
        """In `if step % 100`, and in `while left`, a number is compared with 0."""
        if isinstance(node, ast.BoolOp):
            node.values = [self._as_test(each) for each in node.values]
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            node.operand = self._as_test(node.operand)
        elif isinstance(node, ast.BinOp) and _is_remainder(node) and not self._counters_only:
            return self._probe("compare_remainder", node, "NotEq", self.visit(node.left), self.visit(node.right), 0)
        elif _is_arithmetic(node) and not _is_number(node) and not self._counters_only:
            return self._probe("truth", node, self.visit(node))
        elif _may_compare(node) and not self._counters_only:
            assert isinstance(node, ast.Call)
            node.args[0] = self._probe("operand", node, node.args[0])
            return self.visit(node)
        else:
            return self.visit(node)
        return node

    def _branch(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        test, node.test = node.test, ast.Constant(None)
        self._descend(node).test = self._as_test(test)
        return node

    _on_If = _on_IfExp = _branch

    def _on_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_probed = isinstance(node.op, (ast.Mod, ast.FloorDiv)) and _may_be_number(node.left)
        self._descend(node)
        if not is_probed or self._counters_only or (_is_number(node.left) and _is_number(node.right)):
            return node
        return self._probe("remainder" if isinstance(node.op, ast.Mod) else "quotient", node, node.left, node.right)

    def _on_Subscript(self, node: ast.Subscript) -> ast.AST:
        is_probed = isinstance(node.ctx, ast.Load) and not _is_number(node.slice) and _may_be_number(node.slice)
        self._descend(node)
        # Outside functions and loops, this may be a type.
        if not is_probed or self._counters_only or isinstance(node.slice, ast.Name) and node.slice.id[0].isupper():
            return node
        return self._probe("look_up", node, node.value, node.slice)

    def _counted(self, node: Located, target: ast.expr, op: ast.operator, amount: ast.expr) -> ast.expr:
        """The amount, with what the skipped rounds would have added."""
        how = type(op).__name__
        if isinstance(target, ast.Name):
            name = f"{self._path}:{0 if target.id in self._globals else self._scope}:{target.id}"
            return self._probe("count", node, name, _loaded(target), how, amount)
        if isinstance(target, ast.Attribute) and _is_path(target.value):
            return self._probe("count_attribute", node, target.value, target.attr, _loaded(target), how, amount)
        if isinstance(target, ast.Subscript) and _is_path(target.value) and _is_key(target.slice):
            return self._probe("count_item", node, target.value, target.slice, how, amount)
        return amount

    def _on_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        node.value = self.visit(node.value)
        if isinstance(node.op, (ast.Add, ast.Sub, ast.Mult)):
            node.value = self._counted(node, node.target, node.op, node.value)
        return node

    def _sum(self, value: ast.expr, target: ast.expr | None) -> ast.expr:
        """`step = step + n` is a counter, and so may be `return step + 1`."""
        if isinstance(value, ast.Tuple):
            targets = target.elts if isinstance(target, ast.Tuple) and len(target.elts) == len(value.elts) else ()
            value.elts = [self._sum(*pair) for pair in itertools.zip_longest(value.elts, targets)]
            return value
        if not isinstance(value, ast.BinOp) or not isinstance(value.op, (ast.Add, ast.Sub, ast.Mult)):
            return self.visit(value)
        if target is not None and _is_path(target) and _is_path(value.left):
            if ast.unparse(target) == ast.unparse(value.left):
                value.right = self._counted(value, target, value.op, self.visit(value.right))
                return value
        if isinstance(value.op, ast.Add) and isinstance(value.right, ast.Constant) and value.right.value == 1:
            return self._probe("successor", value, self.visit(value.left), value.right)
        return self.visit(value)

    def _on_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = self._sum(node.value, node.targets[0])
        if last_name(node.targets[0]) == "requires_grad":
            node.value = self._probe("sets_trainable", node, node.value)
        return node

    def _on_Return(self, node: ast.Return) -> ast.AST:
        if node.value is not None:
            node.value = self._sum(node.value, None)
        return node

    def _on_Call(self, node: ast.Call) -> ast.AST:
        name, first = last_name(node.func), node.args[0] if node.args else None
        if name in CONSUMERS and isinstance(node.func, ast.Name) and isinstance(first, ast.GeneratorExp):
            node.args = [self._gathered("generated", first), *map(self.visit, node.args[1:])]
            return node
        is_scaled = isinstance(first, ast.BinOp) and isinstance(first.op, (ast.Div, ast.Mult)) and len(node.args) == 1
        given = list(node.args)
        self._descend(node)
        is_method = isinstance(node.func, ast.Attribute)
        if name in ITERATORS:
            method = "iterator"
        elif self._counters_only:
            return node
        elif name in ROUNDINGS and is_scaled:
            node.args[0] = self._probe("rounded", node, name, node.args[0])
            return node
        elif name == "exec" and not is_method and first is not None and not isinstance(first, ast.Starred):
            node.args[0] = self._probe("code", node, node.args[0])
            return node
        elif name == "min" and len(node.args) == 2 and not node.keywords and (at := _batch_among(given)) is not None:
            node.func = self._probe("least", node, node.func, at)
            return node
        elif name == "compile" and not is_method:
            method = "compiler"
        elif name in draws.NAMES:
            method = "draw"
        elif name in CLOCKS and not node.args:
            method = "timer"
        elif name in SEARCHES or (name == "get" and is_method and first is not None and _may_be_number(first)):
            method = "search"
        elif name in ("append", "extend") and is_method:
            method = "grow"
        elif name == "add_" and is_method and first is not None and _is_number(first):
            method = "count_in_place"
        elif name == "requires_grad_":
            method = "sets_trainable"
        else:
            return node
        node.func = self._probe(method, node, node.func)
        return node


def _batch_among(arguments: Sequence[ast.expr]) -> int | None:
    if any(isinstance(each, ast.Starred) for each in arguments):
        return None
    return next((at for at, each in enumerate(arguments) if BATCH.search(variable_name(each))), None)


def _is_key(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or _is_path(node)


def rewrite(tree: ast.Module, path: str, counters_only: bool = False) -> ast.Module:
    return Rewriter(path, tree, counters_only).visit(tree)
