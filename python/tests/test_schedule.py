"""The clock against plain Python: a program finds the same peak by skipping as by running every step.

The programs drive a toy card, so that thousands of steps can be run for the truth. PyTorch is not imported.
"""

import random
import textwrap

import pytest
from vramplan._recorder.ledger import Block, Ledger, Usage
from vramplan._recorder.schedule import importing
from vramplan._recorder.schedule.clock import Options
from vramplan._recorder.schedule.probes import Probes
from vramplan._recorder.schedule.progress import Progress
from vramplan._recorder.schedule.rewrite import PROBES
from vramplan._recorder.schedule.stages import NetworkCall

KIB = 1024


class PlainCard:
    """Runs every step. Sizes are in KiB."""

    def __init__(self):
        self.live = self.peak = self.calls = self.steps = 0

    def call(self, size):
        self.calls += 1
        self.peak = max(self.peak, self.live + size)

    def train(self, size):
        self.call(size)

    def update(self):
        self.steps += 1

    def read(self, real, made_up):
        return real

    def keep(self, size):
        self.live += size
        self.peak = max(self.peak, self.live)


class FollowedCard:
    def __init__(self, probes, left_alone):
        self.ledger, self.calls = Ledger(), 0
        self.progress = Progress(self.ledger, probes, Options(3, left_alone, spare_for_epochs=0, spare_for_steps=0))

    def read(self, real, made_up):
        self.progress.clock.metrics.note_read()
        return made_up

    def keep(self, size):
        self.ledger.events.append(block := Block(size * KIB, (size,), "uint8", "activation", "", self.ledger.begin("")))
        return block

    def call(self, size, is_training=False):
        self.calls += 1
        assert self.calls < 5000, "nothing is skipped"
        self.progress.note_call("net", NetworkCall("net", "", (size,), 1, not is_training, is_training), is_training)
        self.ledger.free(self.keep(size))

    def train(self, size):
        self.call(size, is_training=True)
        self.progress.note_backward("")

    def update(self):
        self.progress.note_update(0, "sgd")

    @property
    def steps(self):
        return self.progress.clock.steps

    @property
    def peak(self):
        growths, events = self.progress.clock.leaks.growths, list(self.ledger.events)
        for each in sorted(growths, key=lambda each: -each.last_round):
            events.insert(each.last_round, Block(each.bytes * each.rounds_left, (), "", "", "", each.kept.operation))
        whole = Ledger()
        whole.events = events
        return Usage(whole).catch_up().peak // KIB


PRELUDE = """
import bisect, itertools, math, random, time, types
from collections import deque
state = types.SimpleNamespace(step=0)
counts = {"step": 0}
def is_due(count, every):
    return count % every == 0
def forever(data):
    while True:
        for batch in data:
            yield batch
def logged(data):
    shown = 0
    for batch in data:
        yield batch
        shown += 1
def successor(count):
    return count + 1
"""


def plain(source, helper=""):
    card = PlainCard()
    random.seed(0)
    exec(textwrap.dedent(helper), scope := {"card": card})
    exec(PRELUDE + textwrap.dedent(source), scope)
    return card, scope


def followed(source, helper="", left_alone=()):
    """`helper` is another file of the program."""
    probes = Probes()
    card = FollowedCard(probes, left_alone)
    random.seed(0)
    exec(importing.compiled(textwrap.dedent(helper), "helper.py"), scope := {"card": card, PROBES: probes})
    exec(importing.compiled(PRELUDE + textwrap.dedent(source), "train.py"), scope)
    return card, scope


COUNTERS = [
    ("step", "step += 1"),
    ("step", "step = step + 1"),
    ("step", "step = successor(step)"),
    ("state.step", "state.step += 1"),
    ("counts['step']", "counts['step'] += 1"),
    ("len(history)", "history.append(0.5)"),
    ("(seen // 32)", "seen += 32"),
]


def loops(chance, epochs, length, counter):
    """The heads of the loops, the indent of their body, and the epoch as the program knows it."""
    total, data = epochs * length, f"[0] * {length}"
    inner = chance.choice(
        [
            f"for index in range({length}):",
            f"for index, batch in enumerate({data}):",
            f"for index, batch in enumerate(logged({data})):",
            f"for index, batch in zip(range({length}), endless):",
            f"for index, batch in enumerate(itertools.islice(endless, {length})):",
        ]
    )
    outer = chance.choice([f"for epoch in range({epochs}):", f"for epoch in list(range({epochs})):"])
    flat = chance.choice(
        [
            f"for index in range({total}):\n    next(endless)",
            f"while {counter} < {total}:\n    index += 1",
            f"for index in itertools.count():\n    if {counter} >= {total}: break",
            f"for index, batch in enumerate(endless):\n    if {counter} == {total}: break",
        ]
    )
    if chance.random() < 0.65:
        return f"{outer}\n    {inner}", " " * 8, "epoch"
    return flat, " " * 4, f"({counter} // {length})"


def condition(chance, counter, epoch, epochs, length):
    total = epochs * length
    # Some lie beyond the end of the run, and must not be reached.
    at, late = chance.randrange(20, total * 5 // 4), chance.randrange(1, epochs * 5 // 4 + 2)
    every = chance.choice([2, 4, 7, 16, 100, 1000, 2500])
    return chance.choice(
        [
            f"{counter} >= {at}",
            f"{at} < {counter}",
            f"{counter} == {at}",
            f"{at} <= {counter} < {at + chance.randrange(1, 50)}",
            f"{counter} in ({at}, {at + 700})",
            f"{counter} / {total} > {chance.uniform(0.1, 1.2):.3f}",
            f"{counter} % {every} == {chance.randrange(every)}",
            f"not ({counter} + 1) % {every}",
            f"is_due({counter} + 1, {every})",
            f"{counter} % {every} == 0 and {counter} > {at}",
            f"{counter} > {at} and index % {min(every, 16)} == 1",
            f"{epoch} == {late}",
            f"{epoch} >= {late}",
            f"{epoch} % {chance.choice([5, 20])} == 4",
            f"{epoch} in [{late}, {late + 9}]",
            f"bisect.bisect([{at}, {at + 300}], {counter}) == 1",
            f"index == {length - 1}",
        ]
    )


def generated(seed):
    chance = random.Random(seed)
    epochs, length = chance.choice([3, 12, 40, 90]), chance.choice([25, 64, 391])
    counter, increment = chance.choice(COUNTERS)
    heads, indent, epoch = loops(chance, epochs, length, counter)
    body = [f"card.train(size)\nif (index + 1) % {chance.choice([1, 1, 4])} == 0: card.update()"]
    for _ in range(chance.randrange(1, 4)):
        size = chance.randrange(200, 5000)
        table = [chance.choice([100, 100, 100, size]) for _ in range(epochs + 1)]
        action = chance.choice(
            [
                f"card.call({size})",
                f"card.train({size})",
                f"size = max(size, {size})",
                f"for batch in range(50): card.call({size} if batch == 31 else 10)",
            ]
        )
        test = condition(chance, counter, epoch, epochs, length)
        body.append(f"if {test}:\n    {action}" if chance.random() < 0.9 else f"card.call({table}[{epoch}])")
    body.insert(chance.randrange(len(body) + 1), increment)
    start = f"step = seen = index = 0\nsize, history, endless = 100, [], forever([0] * {length})"
    return f"{start}\n{heads}\n{textwrap.indent(chr(10).join(body), indent)}\nfinal = {counter}"


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in range(0, 120, 40)], ids=str)
def test_skipping_finds_the_peak_that_every_step_finds(seeds):
    run = whole = 0
    for seed in seeds:
        source = generated(seed)
        (truth, expected), (card, found) = plain(source), followed(source)
        assert (card.peak, found["final"]) == (truth.peak, expected["final"]), f"seed {seed}:\n{source}"
        assert card.progress.clock.gaps() == [], f"seed {seed}:\n{source}"
        run, whole = run + card.calls, whole + truth.calls
    assert run < whole / 10


KINDS = {
    "early stopping by a streak, and a stage after it": """
        best, waited, steps, losses = 1e9, 0, 0, []
        for epoch in range(60):
            for batch in range(200):
                card.train(900 if epoch >= 40 else 500 if steps >= 5000 else 100); card.update()
                steps += 1
            loss = sum(card.call(50) or 1.0 for batch in range(100)) if FOLLOWED else 1 / (1 + epoch)
            losses.append(loss)
            if loss < best:
                best, waited = loss, 0
            else:
                waited += 1
                if waited >= 5:
                    break
        final = len(losses), steps
    """,
    "early stopping by the best epoch, in a helper": """
        class Stopper:
            best, best_epoch, patience = 0, 0, 10
            def __call__(self, epoch, fitness):
                if fitness > self.best:
                    self.best, self.best_epoch = fitness, epoch
                stop = epoch - self.best_epoch >= self.patience
                return stop
        stopper, epoch = Stopper(), 0
        while True:
            for batch in range(50):
                card.train(900 if 70 <= epoch < 72 else 100); card.update()
            if stopper(epoch, 0.1 if FOLLOWED else epoch + 1.0) or epoch + 1 >= 100:
                break
            epoch += 1
        final = epoch
    """,
    "a loss that is good enough": """
        for step in range(20_000):
            card.train(900 if step == 15_000 else 100); card.update()
            loss = 0.001 if FOLLOWED else 1.0
            if loss < 0.01:
                break
        final = step
    """,
    "ticks that count images": """
        seen = tick = tick_start = 0
        while True:
            card.train(100); card.update()
            seen += 32
            done = seen >= 2_000_000
            if not done and tick != 0 and seen < tick_start + 4000:
                continue
            if tick % 50 == 0 and tick > 0:
                card.call(900 if tick >= 400 else 300)
            tick += 1
            tick_start = seen
            if done:
                break
        final = seen
    """,
    "the next evaluation as a moving mark": """
        due, evaluations = 1000, 0
        for step in range(100_000):
            card.train(100); card.update()
            if step >= due:
                due += 1000
                evaluations += 1
                card.call(900 if evaluations == 60 else 300)
        final = evaluations
    """,
    "a counter that is set back": """
        since = laps = 0
        for step in range(50_000):
            card.train(100); card.update()
            since += 1
            if since >= 700:
                since = 0
                laps += 1
                card.call(900 if laps > 50 else 300)
        final = laps, since
    """,
    "milestones that are used up": """
        milestones, size = [1000, 2000, 3000, 17_000], 100
        for step in range(20_000):
            if milestones and step == milestones[0]:
                milestones.pop(0)
                size = 100 if milestones else 900
            card.train(size); card.update()
        final = milestones
    """,
    "an iterator that is begun again, and counts the epochs": """
        data, epoch = [0] * 391, 0
        batches = iter(data)
        for step in range(60_000):
            try:
                next(batches)
            except StopIteration:
                batches, epoch = iter(data), epoch + 1
                next(batches)
            card.train(900 if epoch == 120 else 100); card.update()
        final = epoch
    """,
    "two rare events that only together make the peak": """
        for step in range(1, 30_000):
            size = 100
            if step % 16 == 0:
                card.train(150)
                size += 400
            if step % 125 == 0:
                card.call(170)
                size += 400
            card.train(size); card.update()
        final = step
    """,
    "sizes from a table of stages": """
        sizes = [100, 100, 200, 100, 100, 100, 900, 100]
        for step in range(40_000):
            card.train(sizes[int(step / 40_000 * len(sizes))]); card.update()
        final = step
    """,
    "sizes by epoch in a dictionary": """
        sizes, size = {30: 900, 35: 100}, 200
        for epoch in range(100):
            size = sizes.get(epoch, size)
            for batch in range(100):
                card.train(size); card.update()
        final = size
    """,
    "sizes that go round": """
        for step in range(30_000):
            card.train(100 + 100 * (step // 1000 % 6)); card.update()
        final = step
    """,
    "a size that grows smoothly": """
        for step in range(30_000):
            card.train(100 + step // 40); card.update()
        final = step
    """,
    "a size that is drawn now and then, after a warm-up": """
        size = 100
        for step in range(30_000):
            if step > 9000 and step % 10 == 0 and random.random() < 0.2:
                size = random.choice([200, 900, 300]) + random.randint(0, 2)
            card.train(size); card.update()
        final = step
    """,
    "cases of a match, and a range": """
        for step in range(30_000):
            match step:
                case 100 | 20_000:
                    card.keep(300)
            card.train(500 if step in range(21_000, 25_000, 64) else 100); card.update()
        final = step
    """,
    "a bar that spells the time, and a history that is read before it grows": """
        def spelt(seconds):
            minutes = int(seconds / 60)
            millis = int((seconds - minutes * 60) * 1000)
            return ("m" if minutes > 0 else "") + ("ms" if millis % 7 > 2 else "") + " " * int(millis / 100)
        history, began = [], time.time()
        for epoch in range(200):
            for batch in range(391):
                card.train(900 if epoch == 150 and history[epoch - 1] else 100); card.update()
                if epoch and history[epoch - 1]:
                    spelt(time.time() - began)
            history.append(1)
        final = len(history)
    """,
    "a rate that decays": """
        rate = 1.0
        for step in range(30_000):
            rate *= 0.9999
            card.train(900 if rate < 0.1 else 100); card.update()
        final = round(rate, 4)
    """,
    "a generator that the clock cannot see into": """
        opaque = eval("(900 if at == 777 else 100 for at in range(3000))")
        for size in opaque:
            card.train(size); card.update()
        final = size
    """,
    "a leak in each step": """
        for epoch in range(30):
            for batch in range(500):
                card.keep(2)
                card.train(100); card.update()
        final = epoch
    """,
    "folds that each keep something": """
        for fold in range(20):
            card.keep(1000)
            for batch in range(500):
                card.train(100); card.update()
        final = fold
    """,
    "predictions that are gathered": """
        card.train(100); card.update()
        predictions, labels = [], []
        for batch in [[1, 2, 3]] * 999 + [[1]]:
            card.call(10)
            predictions.extend(batch)
            labels += batch
        final = len(predictions), len(labels), len([card.call(10) for _ in range(500)])
    """,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_schedule_is_followed_in_few_steps(kind):
    """`FOLLOWED` gives a dry run the made-up metrics that it has, where a real run goes on improving."""
    source = textwrap.dedent(KINDS[kind])
    (truth, expected), (card, found) = plain(f"FOLLOWED = False\n{source}"), followed(f"FOLLOWED = True\n{source}")
    assert (card.peak, found["final"], card.steps) == (truth.peak, expected["final"], truth.steps)
    assert card.progress.clock.gaps() == [] and card.calls < 400


def test_a_counter_that_cannot_be_moved_is_a_gap_only_if_the_run_gets_that_far():
    source = """
        seen = set()
        for epoch in range(10):
            for step in range(3000):
                seen.add((epoch, step))
                card.train(900 if len(seen) > {} else 100); card.update()
    """
    [gap] = followed(source.format(20_000))[0].progress.clock.gaps()
    assert gap.line == f"train.py:{PRELUDE.count(chr(10)) + 6}" and "could not be moved" in gap.text
    assert followed(source.format(40_000))[0].progress.clock.gaps() == []
    assert followed(source.format(200))[0].peak == 900
