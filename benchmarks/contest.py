"""Checks and times the contestants on one ONNX model, each in a process of its own."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import cache
from .compare import OURS, difference
from .peers import Array
from .remote import Peer, Stopped
from .suites.model import Model

REFERENCE = "ONNX Runtime"
TOLERANCE = 1e-3
ROUNDS = 4
TURN = 0.1  # A contestant has this many seconds in each round.
BUDGET = 6  # No further round starts after this many seconds.
PATIENCE = 15  # A hopeless peer's first call is cut off, but not before this many seconds.
HOPELESS = 2  # A peer that takes this many times as long as another gets no more turns.


@dataclass
class Outcome:
    """Each field but the last is keyed by contestant."""

    times: dict[str, float] = field(default_factory=dict)  # Of those that count.
    costs: dict[str, dict[str, float]] = field(default_factory=dict)  # Of loading and one call.
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    steps: list[Any] = field(default_factory=list)

    @property
    def peer_times(self) -> dict[str, float]:
        return {name: seconds for name, seconds in self.times.items() if name != OURS}


def contestants(model: Model) -> dict[str, str]:
    """Each one's module and function in `peers.models`. The reference comes first."""
    ways = {REFERENCE: "onnxruntime.load", OURS: "ours.load", "OpenVINO": "openvino.load"}
    if model.pinned != model.path:
        ways["ONNX Runtime pinned"] = "onnxruntime.pinned"
    ways |= {"MNN": "mnn.module", "MNN session": "mnn.session", "ncnn": "ncnn.load"}
    if model.operators & {"Erf", "Gelu"}:
        ways["MNN exact GELU"] = "mnn_exact.load"
    if model.torchscript.exists():
        ways |= {"PyTorch": "pytorch.optimized", "PyTorch channels-last": "pytorch.channels_last"}
    return ways


def error_of(outputs: Sequence[Array], expected: Sequence[Array], reshape: bool) -> float:
    """With `reshape`, only the elements count, since some peers drop axes of length 1."""
    if len(outputs) != len(expected):
        return math.inf
    pairs = [
        (a.ravel(), b.ravel()) if reshape else (a, b)
        for a, b in zip(outputs, expected, strict=True)
    ]
    return max(
        difference([np.atleast_1d(a + 0)], [np.atleast_1d(b + 0)]) if a.size or b.size else 0
        for a, b in pairs
    )


class Contest:
    def __init__(self, model: Model, outcome: Outcome, expected: list[Array]) -> None:
        """`expected` is empty if the reference has yet to run."""
        self.model, self.outcome, self.expected = model, outcome, expected
        self.running: dict[str, Peer] = {}

    def ask(self, name: str, method: str, *arguments: Any) -> Any:
        """Returns None if the contestant has failed, now or before."""
        try:
            return self.running[name].ask(method, *arguments) if name in self.running else None
        except Stopped as stopped:
            self.disqualify(name, stopped.reason)
            return None

    def disqualify(self, name: str, reason: str) -> None:
        self.outcome.failures[name] = reason
        self.outcome.times.pop(name, None)
        self.running.pop(name).close()

    def fastest_peer(self) -> float:
        return min(self.outcome.peer_times.values(), default=math.inf)

    def start(self, name: str) -> None:
        """Loads the model and checks its first answer."""
        limited = name not in (REFERENCE, OURS)
        patience = math.ceil(max(PATIENCE, HOPELESS * self.fastest_peer())) if limited else 0
        if not (reply := self.ask(name, "start", self.model, patience)):
            return
        outputs, costs = reply
        self.expected = self.expected or outputs
        error = self.outcome.errors[name] = error_of(outputs, self.expected, reshape=limited)
        self.outcome.costs[name], self.outcome.times[name] = costs, costs["first call"]
        if error > TOLERANCE and limited:
            self.disqualify(name, f"its answer is {error:.1e} off")

    def turn(self, name: str) -> None:
        times = self.outcome.times
        if seconds := self.ask(name, "time", TURN):
            times[name] = min(times[name], seconds)

    def retire_hopeless(self) -> None:
        """Their times stand, and their memory is freed. A short time may be a busy spell's."""
        limit = max(HOPELESS * self.fastest_peer(), TURN / 2)
        for name, seconds in self.outcome.peer_times.items():
            if seconds > limit and name in self.running:
                self.running.pop(name).close()

    def run(self) -> None:
        """Contestants alternate, so that a busy spell of the machine does not fall on one."""
        names = list(self.running)
        for name in names:  # This also waits for their imports, which would disturb a timing.
            self.ask(name, "convert", self.model)
        for name in names:
            self.start(name)
            if not self.expected:
                return
            if self.outcome.times.get(name, 0) < BUDGET:  # A longer call has no use for a warm-up.
                self.turn(name)
            self.retire_hopeless()
        end = time.perf_counter() + BUDGET
        for _ in range(ROUNDS):
            for name in names:
                self.turn(name)
            if time.perf_counter() > end:
                break


def compete(model: Model, threads: int, quick: bool, with_steps: bool) -> Outcome:
    """With `quick`, the peers' figures and the expected answer come from the cache."""
    ways, answer = contestants(model), model.folder / "expected.npz"
    key, outcome, expected = (str(model.folder), ways), Outcome(), []
    saved = cache.load(key)
    if reuse := quick and saved and answer.exists():
        ways, outcome, expected = {OURS: ways[OURS]}, Outcome(**saved), [*np.load(answer).values()]
    contest = Contest(model, outcome, expected)
    with ExitStack() as stack:
        for name, way in ways.items():
            with (model.folder / f"{way}.log").open("wb") as log:
                peer = Peer(way, threads, "benchmarks.peers.models", log)
            contest.running[name] = stack.enter_context(closing(peer))
        contest.run()
        if with_steps and OURS in outcome.times:
            outcome.steps = contest.ask(OURS, "steps", 10 * TURN) or []
    if contest.expected and not reuse:
        np.savez(answer, *contest.expected)
        fields = {name: {**value} for name, value in vars(outcome).items() if name != "steps"}
        for by_contestant in fields.values():
            by_contestant.pop(OURS, None)
        # The cache keeps each peer's best, so that one busy spell does not flatter later runs.
        earlier = saved["times"] if saved else {}
        fields["times"] = {n: min(t, earlier.get(n, t)) for n, t in outcome.peer_times.items()}
        cache.save(key, fields)
    return outcome
