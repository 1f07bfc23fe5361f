"""Whole networks: frozen at batch 1 and 16 against every peer, and a training step."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatch
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np

from thnn_cy import nn
from thnn_cy._workloads.table import Column, Record, duration, figure
from thnn_cy._workloads.timing import race, timer

from ..compare import difference, ranking
from ..layers import network
from ..models import MODELS, noise
from ..remote import Peers
from . import Mode

RUNS = [("frozen", 1), ("frozen", 16), ("training", 8)]
RATE = 1e-7  # Small enough for the timed steps to leave the networks as they are.
TOLERANCE = 1e-4


def training_step(net: nn.Module, x: Any) -> Callable[[], Any]:
    criterion = nn.MSECriterion()
    net.training()

    def step() -> Any:
        net.zeroGradParameters()
        y = net.forward(x)
        target = np.zeros_like(y)
        criterion.forward(y, target)
        net.backward(x, criterion.backward(y, target), gradInput=False)
        net.updateParameters(RATE)
        return y

    return step


def measure(options: Namespace) -> Iterator[Record]:
    for name, (build, sample) in MODELS.items():
        if not any(fnmatch(name, pattern) for pattern in options.operator):
            continue
        net = network(build())
        for pass_, batch in RUNS:
            if not any(text in f"{pass_} {batch}." for text in options.case):
                continue
            x = noise((batch, *sample), 1)
            call = (
                training_step(net, x) if pass_ == "training" else partial(net.freeze().forward, x)
            )
            # Only PyTorch trains, and only it can express a locally connected layer.
            libraries = ["pytorch"]
            if pass_ == "frozen" and name != "DeepFace":
                libraries += ["onnxruntime", "ncnn"]
            ours, timers, error = call(), {"ours": timer(call)}, 0.0
            with closing(Peers(options.threads)) as peers:
                for peer in (peers[f"networks.{library}"] for library in libraries):
                    for rival in peer.ask("prepare", name, pass_, {"input": x, "rate": RATE}):
                        error = max(error, difference([ours], peer.ask("results", rival)))
                        timers[rival] = partial(peer.ask, "time", rival)
                times = race(timers, rounds=1 if options.quick else 2, turn=0.15)
            seconds = times.pop("ours")
            yield {
                "network": name,
                "pass": pass_,
                "batch": batch,
                "ours": seconds,
                "ratio": min(times.values()) / seconds,
                "peers": ranking(times),
                "error": error,
                "correct": error <= TOLERANCE,
            }


def summary(rows: Sequence[Record]) -> str:
    lines = []
    for pass_ in dict.fromkeys(row["pass"] for row in rows):
        ratios = [row["ratio"] for row in rows if row["pass"] == pass_]
        lines.append(
            f"{pass_.title()}: mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}."
        )
    return " ".join(lines)


COLUMNS = [
    Column("network", 10),
    Column("pass", 9),
    Column("batch", 5),
    Column("ours", 10, duration),
    Column("ratio", 6, figure),
    Column("peers"),
]
MODE = Mode(COLUMNS, measure, summary)
