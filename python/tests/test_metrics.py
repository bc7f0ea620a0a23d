"""Tests of made-up metrics, under names that say nothing, on test_schedule.py's toy card.

`card.read(real, made_up)` gives a real run a metric that goes on improving, and a dry run one that does not.
"""

import textwrap

import pytest
from test_schedule import followed, plain

RUN = """
def f(e):
    card.call(50)
    return card.read(1 / (1 + e), 0.002)
a, n, z, h, q = 1e9, 0, 0, [], True
{before}
for e in range(100):
    for i in range(200):
        card.train(900 if 60 <= e < 62 else 100); card.update()
    v = f(e)
    h.append(v)
{test}
final = e
"""
WATCHER = """
    class W:
        def __init__(self):
            self.a, self.n, self.x = 1e9, 0, False
        def good(self, u):
            return u < self.a
        def see(self, u):
            if self.good(u):
                self.a, self.n = u, 0
            else:
                self.n += 1
        def mark(self, u):
            self.see(u)
            if self.n > 4:
                self.x = True
        def __call__(self, u):
            self.see(u)
            return self.n > 4
        def throw(self, u):
            if self(u):
                raise StopAsyncIteration
    w = W()
"""
EXITS = {
    "a streak in one expression": "a, n = (v, 0) if v < a else (a, n + 1)\nif n > 4: break",
    "a streak by arithmetic": "n = (n + 1) * (v >= a); a = min(a, v)\nif n == 5: break",
    "a count that goes down": "if v < a: a, n = v, 5\nelse: n -= 1\nif e > 3 and n <= 0: break",
    "a count that is never set back": "if v >= a: n += 1\na = min(a, v)\nif not n < 7: break",
    "the epoch of the record": "if v < a: a, z = v, e\nif e - z > 5: break",
    "the place of the record": "if e - h.index(min(h)) > 5: break",
    "a limit": "if v < 0.005: break",
    "a window": "if len(h) > 5 and min(h[-5:]) >= min(h[:-5]): break",
    "closeness": "if e > 2 and math.isclose(h[-1], h[-2]): break",
    "every pair": "if e > 4 and all(x <= y for x, y in zip(h[-5:], h[-4:])): break",
    "a flag": "if v < 0.005: q = False\nif not q: break",
    "a flag that is computed": "k = v < 0.005 or e > 500\nif k: break",
    "a rate that falls on a plateau": "if v >= a: r /= 10\na = v\nif r < 1e-4: break",
    "leaving the program": "if v < 0.005: raise SystemExit",
    "an object's count": "w.see(v)\nif w.n > 4: break",
    "an object's flag": "w.mark(v)\nif w.x: break",
    "an object that is called": "if w(v): break",
}


def program(test, before=""):
    return RUN.format(before="r = 0.1\n" + textwrap.dedent(before), test=textwrap.indent(test, "    "))


def with_retry(source, helper=""):
    card, scope = followed(source, helper)
    if card.progress.clock.suspect is None:
        return card, scope
    assert card.progress.clock.gaps(), "a first try that ends early must not pass for the whole run"
    return followed(source, helper, [card.progress.clock.suspect])


@pytest.mark.parametrize("place", ["the same file", "another file"])
@pytest.mark.parametrize("kind", EXITS)
def test_a_made_up_metric_does_not_end_the_run(kind, place):
    before, helper = (WATCHER, "") if place == "the same file" else ("", WATCHER)
    source = program(EXITS[kind], before)
    (truth, expected), (card, found) = plain(source, helper), with_retry(source, helper)
    assert (card.peak, found["final"], card.progress.clock.gaps()) == (truth.peak, 99, []) and expected["final"] == 99
    assert card.calls < 400


@pytest.mark.parametrize(
    "test",
    [
        "if e >= 30: break",
        "if v < a: a = v\nif e >= 1: break",
        "z += 200\nif v < a: a, n = v, 0\nif z >= 6000: break",
        "if e == 30:\n    z += v > 0.5\n    if v < 0.3: h.append(v)\n    break",
        "r *= 2\nif r > 1.0: break",
        "p = e / 100\nif p > 0.1 * (n + 1): n += 1\nif n > 3: break",
        "w.mark(v)\nif e == 30: break",
    ],
)
def test_an_exit_by_the_schedule_is_taken(test):
    source = program(test, WATCHER)
    (truth, expected), (card, found) = plain(source), followed(source)
    assert (card.peak, found["final"], card.progress.clock.gaps()) == (truth.peak, expected["final"], [])
    assert truth.peak == 100


def test_a_search_within_a_step_ends_where_its_values_say():
    source = program("s = [card.read(0.1, 0.1), 0.9]\nk = 0\nwhile s[k] < 0.5: k += 1\nassert k == 1")
    assert followed(source)[1]["final"] == 99


GATED = """
def f(e):
    card.call(50)
    return card.read(e / 50, 0.1)
size, k, c, b = 100, 0, 0.0, 0.2
for e in range(50):
    for i in range(200):
        card.train(size); card.update()
    v = f(e)
{}
"""
GATES = {
    "a limit": "    if v > 0.9: size = 900",
    "a limit and an epoch": "    if e > 20 and not v < 0.9: size = 900",
    "the other branch": "    if v < 0.9: print(v)\n    else: size = 900",
    "what follows a `continue`": "    if v < 0.9: continue\n    size = 900",
    "several in a row": "    k = k + 1 if v > 0.8 else 0\n    if k >= 3: size = 900",
    "levels": "    if v > 0.5: k = min(k + 1, 8)\n    size = 100 + 100 * k",
    "a record": "    if v > b: b = v; card.call(900)",
    "after the loop": "if v > 0.9: card.call(900)",
    "a setting, which is no metric": "    if c > 0.5 or e / 100 > 0.7: size = 900",
}


@pytest.mark.parametrize("kind", GATES)
def test_a_stage_that_waits_for_a_metric_is_run(kind):
    source = GATED.format(GATES[kind])
    card = followed(source)[0]
    assert (card.peak, card.progress.clock.gaps()) == (plain(source)[0].peak, []) and card.calls < 400
