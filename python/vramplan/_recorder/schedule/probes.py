"""What rewritten code calls. Each probe does what the code did, and tells the loop around it what it saw."""

from __future__ import annotations

import bisect
import builtins
import functools
import itertools
import math
import operator
import sys
import time
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from . import draws, importing, lines, sizes, sources, tables
from .loop import ListOfTensors
from .metrics import Metrics
from .position import Position, Statement
from .rewrite import PROBES
from .rounds import Cycle, Marks, Round, Site
from .sizes import number

if TYPE_CHECKING:
    from .clock import Clock

Item = TypeVar("Item")
Binary = Callable[[object, object], object]
TESTS = {
    name: cast(Binary, getattr(operator, name[0].lower() + name[-1].lower())) for name in ("Lt", "LtE", "Gt", "GtE")
}
TESTS.update(Eq=operator.eq, NotEq=operator.ne)
ZERO = {"Lt": Marks((0,), "right"), "GtE": Marks((0,), "right"), "Gt": Marks((0,), "left"), "LtE": Marks((0,), "left")}
ZERO.update(Eq=Marks((0,)), NotEq=Marks((0,)))
REMAINDER, QUOTIENT, ITEM, SUM = (
    cast(Binary, each) for each in (operator.mod, operator.floordiv, operator.getitem, operator.add)
)
TIMERS = (time.time, time.monotonic, time.perf_counter)
FEW_REMAINDERS = 8
MOST_REPEATS, MOST_REPEATED_ELEMENTS, MOST_GENERATED = 5_000_000, 1 << 29, 20_000


class Scalar(Protocol):
    def item(self) -> object: ...
    def add_(self, amount: object) -> object: ...


class Rounds(Iterator[object]):
    """A `for` loop's iterator."""

    __slots__ = ("_items", "_probes", "_statement")

    def __init__(self, probes: Probes, statement: Statement, items: Iterator[object]) -> None:
        self._probes, self._statement, self._items = probes, statement, items

    def __next__(self) -> object:
        statement = self._statement
        statement.has_run_out = True
        if not statement.turn(self._probes.clock):
            raise StopIteration
        item = next(self._items)
        statement.has_run_out = False
        if statement.counts_epochs:
            statement.epoch = item if type(item) is int else None
        return item


class Generated(Iterator[object]):
    """A generator expression that `sum` or `list` uses up. It repeats an item for each round that was skipped."""

    def __init__(self, statement: Statement, items: Iterator[object]) -> None:
        self._statement, self._items = statement, items
        self._repeats: Iterator[object] = iter(())

    def __next__(self) -> object:
        for item in self._repeats:
            return item
        self._repeats = iter(())
        try:
            item = next(self._items)
        except BaseException as error:
            self._statement.__exit__(None, error, None)
            raise
        if self._statement.skips:
            rounds = self._statement.skips.pop()[1]
            self._repeats = itertools.repeat(
                item, min(rounds, MOST_GENERATED if sizes.is_array(item) else MOST_REPEATS)
            )
        return item


def _repeated(items: Sequence[object], count: int) -> list[object]:
    """Nothing if it would fill the machine's memory once it is joined into one array."""
    sample = items[-1] if items else None
    on_host = sum(math.prod(sizes.shape_of(leaf)) for _, leaf in sizes.leaves(sample) if _is_on_host(leaf))
    if not 0 < count <= MOST_REPEATS or count * on_host > MOST_REPEATED_ELEMENTS:
        return []
    return list(itertools.islice(itertools.cycle(items), count))


def _is_on_host(leaf: object) -> bool:
    return sizes.is_array(leaf) and not sizes.is_on_card(leaf)


class Probes:
    def __init__(self) -> None:
        self.here = Position()
        self.metrics = Metrics(self.here)
        self.clock: Clock | None = None
        """There is none until the program imports a framework."""
        self.last_unfreezing: Site = ""
        self.lowered_batch: tuple[int, int] | None = None
        """What the program has last lowered a batch to, and what it was."""
        self._iterators = sources.Iterators(self.here).by_identity
        self._tables = tables.Tables(self.here)
        self._counting_tensors: set[int] = set()

    def install(self) -> None:
        setattr(builtins, PROBES, self)
        importing.install()

    function_code = staticmethod(importing.function_code)

    def loop(self, site: Site, counts_epochs: bool, is_endless: bool) -> Statement:
        return Statement(self.here, site, counts_epochs, is_endless)

    def turn(self, site: Site) -> bool:
        return self.here.statements[-1].turn(self.clock)

    def rounds(self, site: Site, iterable: Iterable[object]) -> Iterable[object]:
        here = self.here
        if here.is_paused or sources.is_plain(iterable):
            return iterable
        statement, items = here.statements[-1], sources.source(here, site, iterable)
        statement.length = items.length if isinstance(items, (sources.Source, sources.Enumerate)) else None
        return Rounds(self, statement, items)

    def source(self, site: Site, iterable: Iterable[object]) -> Iterable[object]:
        return iterable if self.here.is_paused else sources.source(self.here, site, iterable)

    def iterator(self, site: Site, function: Item) -> Item:
        stand_in = self._iterators.get(id(function))
        return function if stand_in is None else cast(Item, functools.partial(stand_in, site))

    def comprehension(self, site: Site) -> Statement:
        return Statement(self.here, site).__enter__()

    def listed(self, site: Site, statement: Statement, items: list[object]) -> list[object]:
        statement.__exit__(None, None, None)
        for at, rounds in reversed(statement.skips):
            items[at:at] = _repeated(items[at - 1 : at], rounds)
        return items

    def generated(self, site: Site, statement: Statement, items: Iterator[object]) -> Iterator[object]:
        return Generated(statement, items)

    def _number(self, item: object) -> float | None:
        found = number(item)
        if found is None and id(item) in self._counting_tensors and _is_scalar(item):
            return number(cast(Scalar, item).item())
        return found

    @staticmethod
    def _key(round_: Round, site: Site, kind: str) -> Hashable:
        """A helper's test is a different one for each line that calls it, and for each call."""
        frame = sys._getframe(2).f_back
        key = site, kind, frame and frame.f_lasti
        return key, round_.occurrence(key)

    def compare(self, site: Site, test: str, left: object, right: object) -> object:
        round_ = self.here.round
        if (
            round_ is not None
            and site not in self.metrics.held
            and (one := self._number(left)) is not None
            and (other := self._number(right)) is not None
        ):
            round_.read(self._key(round_, site, "compare"), site, ZERO[test], one - other)
        if type(left) is not int or type(right) is not int:
            self.metrics.note_operands(site, left, right)
        return TESTS[test](left, right)

    def between(self, site: Site, first: str, second: str, left: object, middle: object, right: object) -> object:
        round_ = self.here.round
        for test, pair in ((first, (left, middle)), (second, (middle, right))) if round_ is not None else ():
            one, other = map(self._number, pair)
            if round_ is not None and one is not None and other is not None:
                round_.read(self._key(round_, site, "compare"), site, ZERO[test], one - other)
        return TESTS[first](left, middle) and TESTS[second](middle, right)

    def truth(self, site: Site, value: Item) -> Item:
        if type(value) is int and (round_ := self.here.round) is not None:
            round_.read(self._key(round_, site, "truth"), site, ZERO["Eq"], cast(int, value))
        return value

    def operand(self, site: Site, item: Item) -> Item:
        if self.here.round is not None:
            self.metrics.note_operands(site, item)
        return item

    def exit(self, site: Site, value: object, goes_on: bool, loop: Site | None) -> object:
        if not _is_truth(value):
            return value
        outcome = bool(value)
        return value if self.metrics.exit(site, outcome, goes_on, loop) == outcome else not outcome

    def signal(self, site: Site, value: object) -> object:
        if self.here.round is None or not _is_truth(value):
            return value
        outcome = bool(value)
        return value if self.metrics.signal(site, outcome) == outcome else not outcome

    def gate(self, site: Site, value: object, *worthwhile: bool) -> object:
        outcome = bool(value)
        return self.metrics.gate(site, outcome, worthwhile) if self.metrics.is_gate(site) else outcome

    def compare_remainder(self, site: Site, test: str, left: object, modulus: object, right: object) -> object:
        round_ = self.here.round
        if round_ is not None and (value := self._number(left)) is not None:
            period, bound = number(modulus), number(right)
            if period is not None and period > 0 and bound is not None:
                key = self._key(round_, site, "remainder")
                if test in ("Eq", "NotEq"):
                    round_.read(key, site, Cycle(period, bound, is_exact=True), value, value % period == bound)
                else:
                    round_.read((key, "start"), site, Cycle(period), value)
                    round_.read(key, site, Cycle(period, bound + (test in ("LtE", "Gt"))), value)
        return TESTS[test](REMAINDER(left, modulus), right)

    def remainder(self, site: Site, left: object, modulus: object) -> object:
        round_ = self.here.round
        if round_ is not None and (value := self._number(left)) is not None and (period := number(modulus) or 0) > 0:
            key = self._key(round_, site, "remainder")
            round_.read(key, site, Cycle(period), value)
            is_few = isinstance(period, int) and period <= FEW_REMAINDERS
            for residue in range(1, int(period)) if is_few else [period - 1]:
                round_.read(
                    (key, is_few and residue), site, Cycle(period, residue, True), value, value % period == residue
                )
        return REMAINDER(left, modulus)

    def quotient(self, site: Site, left: object, divisor: object) -> object:
        round_ = self.here.round
        if round_ is not None and (value := self._number(left)) is not None and (period := number(divisor) or 0) > 0:
            round_.read(self._key(round_, site, "quotient"), site, Cycle(period, is_stair=True), value)
        return QUOTIENT(left, divisor)

    def rounded(self, site: Site, how: str, item: Item) -> Item:
        if (round_ := self.here.round) is not None and (value := number(item)) is not None:
            stair = Cycle(1, {"round": 0.5, "ceil": 1e-9}.get(how, 0), is_stair=True)
            round_.read(self._key(round_, site, "quotient"), site, stair, value)
        return item

    def _read_table(self, key: Hashable, site: Site, table: object, value: float, marks: Callable[[], Marks]) -> None:
        round_ = self.here.round
        assert round_ is not None
        round_.read(key, site, self._tables.marks(key, site, table, value, marks), value)

    def contains(self, site: Site, item: object, container: object) -> bool:
        if (round_ := self.here.round) is not None and (value := self._number(item)) is not None:
            key = self._key(round_, site, "member")
            if isinstance(container, range) and container.step > 0:
                round_.read(key, site, Marks((container.start, container.stop), "right"), value)
                if container.step > 1:
                    cycle = Cycle(container.step, container.start % container.step, is_exact=True)
                    round_.read((key, "step"), site, cycle, value, value % cycle.modulus == cycle.residue)
            else:
                self._read_table(key, site, container, value, lambda: tables.members(container))
        return item in cast(Container[object], container)

    def matched(self, site: Site, subject: Item, *cases: float) -> Item:
        if (round_ := self.here.round) is not None and (value := self._number(subject)) is not None:
            round_.read(self._key(round_, site, "member"), site, Marks(sorted(cases)), value)
        return subject

    def look_up(self, site: Site, table: object, index: object) -> object:
        round_ = self.here.round
        if round_ is not None and isinstance(value := number(index), int) and value >= 0 and tables.is_table(table):
            if type(table) is list and value >= len(table):
                # As in `history[epoch - 1]`, before this round has added to it.
                self._lengthen(site, table, ())
            self._read_table(self._key(round_, site, "table"), site, table, value, lambda: tables.landmarks(table))
        return ITEM(table, index)

    def search(self, site: Site, function: Callable[..., object]) -> Callable[..., object]:
        """`bisect` and `dict.get`."""
        round_, owner = self.here.round, getattr(function, "__self__", None)
        is_get = isinstance(owner, dict)
        if round_ is None or not (
            is_get or function in (bisect.bisect_left, bisect.bisect_right) or _is_numpy(function)
        ):
            return function
        key = self._key(round_, site, "search")

        def search(*args: object, **kwargs: object) -> object:
            table, item = (owner, *args, None, None)[:2] if is_get else (*args, None, None)[:2]
            if self.here.round is not None and (value := number(item)) is not None:
                self._read_table(key, site, table, value, lambda: tables.members(table, and_next=not is_get))
            return function(*args, **kwargs)

        return search

    def count(self, site: Site, key: Hashable, current: object, how: str, amount: Item) -> Item:
        """The amount of `current += amount`, with what the skipped rounds would have added."""
        if self.here.round is None:
            return amount
        if type(current) is list and how == "Add" and isinstance(amount, (list, tuple)):
            self._lengthen(site, current, amount)
            return amount
        if (step := number(amount)) is None:
            return amount
        if isinstance(step, int) and how != "Mult" and abs(step) == 1 and _is_scalar(current):
            self._counting_tensors.add(id(current))
        if (value := self._number(current)) is None:
            return amount
        if how == "Mult":
            if not (isinstance(value, float) and value > 0 and step > 0):
                return amount
            owed = self.here.advance((key, how), site, math.log(value), math.log(step))
            return cast(Item, step * math.exp(min(owed, 700))) if owed else amount
        sign = -1 if how == "Sub" else 1
        owed = self.here.advance(key, site, value, sign * step)
        return cast(Item, SUM(amount, sign * owed)) if owed else amount

    def count_attribute(self, site: Site, owner: object, name: str, current: object, how: str, amount: Item) -> Item:
        return self.count(site, (id(owner), name), current, how, amount)

    def count_item(self, site: Site, owner: object, name: object, how: str, amount: Item) -> Item:
        if self.here.round is None or not isinstance(name, (str, int)):
            return amount
        if isinstance(owner, dict):
            return self.count(site, (id(owner), name), owner.get(name), how, amount)
        is_item = isinstance(owner, list) and isinstance(name, int) and -len(owner) <= name < len(owner)
        return self.count(site, (id(owner), name), ITEM(owner, name), how, amount) if is_item else amount

    def count_in_place(self, site: Site, method: Callable[..., object]) -> Callable[..., object]:
        tensor = getattr(method, "__self__", None)
        if self.here.round is None or not _is_scalar(tensor):
            return method
        return lambda amount, **options: method(self.count(site, id(tensor), tensor, "Add", amount), **options)

    def successor(self, site: Site, value: object, one: object) -> object:
        if type(value) is int and (round_ := self.here.round) is not None:
            return value + 1 + int(self.here.advance(self._key(round_, site, "successor"), site, value, 1))
        return SUM(value, one)

    def _lengthen(self, site: Site, items: list[object] | deque[object], added: Sequence[object]) -> None:
        """Repeats what was last added to a list, for the rounds that were skipped."""
        sample = added[0] if added else None
        key = ListOfTensors(id(items)) if sizes.holds_card_tensor(sample) else (id(items), "length")
        before = len(items)
        if (owed := int(self.here.owed(key, before))) > 0:
            items.extend(_repeated([items[-back] for back in range(min(len(added) or 1, before), 0, -1)], owed))
        limit = items.maxlen if isinstance(items, deque) else None
        if limit is not None and self.here.round is not None and isinstance(key, ListOfTensors):
            self.here.round.read(key, "", ZERO["GtE"], len(items) - limit)
        self.here.count(key, site, before, len(items) + len(added))

    def grow(self, site: Site, method: Callable[..., object]) -> Callable[..., object]:
        """`append` and `extend`."""
        if self.here.round is None or type(items := getattr(method, "__self__", None)) not in (list, deque):
            return method

        def grow(item: object) -> None:
            is_one = method.__name__ == "append"
            added = [item] if is_one else list(cast(Iterable[object], item))
            if self.here.round is not None:
                self._lengthen(site, cast("list[object]", items), added)
            method(item if is_one else added)

        return grow

    def draw(self, site: Site, function: Callable[..., object]) -> Callable[..., object]:
        chooser = self.here.chooser
        if chooser is None:
            return function
        caller = sys._getframe(1).f_back
        return functools.partial(draws.draw, chooser, (site, caller and caller.f_lasti), function)

    def timer(self, site: Site, function: Callable[[], float]) -> Callable[[], float]:
        """Skipped rounds take as long as those that ran, so that what is done every hour is reached."""
        clock = self.clock
        return (lambda: function() + clock.seconds_skipped) if clock is not None and function in TIMERS else function

    def least(self, site: Site, function: Callable[..., object], batch_at: int) -> Callable[..., object]:
        """`min`, as in `batch = min(batch, len(data))`."""

        def least(*args: object) -> object:
            found, batch = function(*args), args[batch_at]
            if isinstance(found, int) and isinstance(batch, int) and found < batch:
                self.lowered_batch = found, batch
            return found

        return least

    def sets_trainable(self, site: Site, item: Item) -> Item:
        # A trainer may turn a network's gradients on and off around each step.
        if item is not False and (lines.is_own(site) or self.here.round is not None):
            self.last_unfreezing = site
        return item

    def caught(self, site: Site, first_line: int, last_line: int) -> None:
        """A handler for any error has begun. If its `try` held the training, that has not ended well."""
        error, code = sys.exc_info()[1], sys._getframe(1).f_code
        if self.clock is not None and error is not None:
            tried = ((code, line) for line in range(first_line, last_line + 1))
            if not self.clock.training_frames.isdisjoint(tried):
                self.clock.note_error(error)

    def code(self, site: Site, source: object) -> object:
        """For `exec`."""
        return (
            importing.compiled(source, "<string>")
            if isinstance(source, (str, bytes)) and lines.is_own(site)
            else source
        )

    def compiler(self, site: Site, function: Callable[..., object]) -> Callable[..., object]:
        def compile_(*args: object, **options: object) -> object:
            if len(args) == 3 and not options and isinstance(args[0], (str, bytes)) and args[2] == "exec":
                return importing.compiled(args[0], str(args[1]))
            return function(*args, **options)

        return compile_ if function is compile and lines.is_own(site) else function


def _is_scalar(item: object) -> bool:
    return sizes.is_array(item) and math.prod(sizes.shape_of(item)) == 1 and not getattr(item, "requires_grad", False)


def _is_truth(item: object) -> bool:
    return type(item) is bool or (str(getattr(item, "dtype", "")).endswith("bool") and not sizes.shape_of(item))


def _is_numpy(function: object) -> bool:
    return getattr(function, "__module__", None) == "numpy"
