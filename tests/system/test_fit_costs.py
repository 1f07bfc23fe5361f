"""The script that fits the convolution's cost model, on made-up times."""

from importlib import import_module
from itertools import islice

import pytest
from support import ROOT

from thnn_cy._algorithm import ALGORITHMS


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("benchmarks.fit_costs")


def test_the_fit_recovers_the_costs_that_made_the_times(script):
    costs = script.engine("float32").costs()
    timings = [
        timing._replace(nanoseconds=1500 + timing.estimate(costs))
        for layer in islice(script.random_layers(0), 100)
        for pass_ in script.PASSES
        for timing in script.timings_of(layer, pass_, dict.fromkeys(ALGORITHMS, 1))
    ]
    fitted = script.fit(timings)
    assert fitted == pytest.approx(costs, rel=0.01)
    assert eval(script.table(fitted).partition(" = ")[2], {"Features": dict}) == fitted


def test_a_short_time_counts_as_much_as_a_long_one_and_no_cost_is_negative(script):
    # By absolute error, the long time would make `a` cost 2. The last time asks for a negative `b`.
    timings = [script.Timing({"a": n, "b": 0}, n) for n in range(10, 1000, 10)]
    timings += [script.Timing({"a": 1e9, "b": 0}, 2e9), script.Timing({"a": 100, "b": 1}, 90)]
    assert script.fit(timings) == {"a": pytest.approx(1, rel=0.02), "b": 0}


def test_a_choice_is_judged_against_the_fastest_algorithm(script):
    rivals = [script.Timing({"a": 1, "b": 0}, 30), script.Timing({"a": 0, "b": 1}, 20)]
    assert script.slowdown(rivals, {"a": 1, "b": 2}) == 1.5
    assert script.slowdown(rivals, {"a": 2, "b": 1}) == 1
