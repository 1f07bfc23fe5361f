"""A training step of whole networks against PyTorch, and DeepFace frozen."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatch
from functools import partial
from typing import Any

import numpy as np

from thnn_cy import nn
from thnn_cy._workloads import table
from thnn_cy._workloads.table import Column, Record, duration, figure
from thnn_cy._workloads.timing import race, timer

from ..compare import difference, ranking
from ..layers import network
from ..networks import LIGHT, NETWORKS, noise
from ..remote import Peer
from ..report import STATISTICS, grouped, markdown_table, peers_of, statistics
from . import Mode

TRAINING = [("training", 8)]
# ONNX has no locally connected layer, so the mode `models` cannot time DeepFace.
FROZEN = [("frozen", 1), ("frozen", 16)]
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
    for name, (build, sample) in NETWORKS.items():
        if not any(fnmatch(name, pattern) for pattern in options.operator):
            continue
        net = network(build())
        for pass_, batch in FROZEN + TRAINING if name == "DeepFace" else TRAINING:
            if not any(text in f"{pass_} {batch}." for text in options.case):
                continue
            x = noise((batch, *sample), 1)
            call = (
                training_step(net, x) if pass_ == "training" else partial(net.freeze().forward, x)
            )
            ours, timers, error = call(), {"ours": timer(call)}, 0.0
            with closing(Peer("networks", options.threads)) as peer:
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
                "peer times": times,
                "error": error,
                "correct": error <= TOLERANCE,
            }


def group(row: Record) -> tuple[str, str, int]:
    return "light" if row["network"] in LIGHT else "dense", row["pass"], row["batch"]


def scores(rows: Sequence[Record]) -> list[Record]:
    """Light and dense networks are summed up apart, since one kind would hide the other."""
    return [
        {"kind": kind, "pass": pass_, "batch": batch, **statistics(own), "peers": peers_of(own)}
        for (kind, pass_, batch), own in grouped(rows, group).items()
    ]


def summary(rows: Sequence[Record]) -> str:
    return table.text(SCORES, scores(rows))


def network_table(rows: Sequence[Record]) -> str:
    fastest = ({**row, "fastest peer": row["peers"].partition(",")[0]} for row in rows)
    return markdown_table([*COLUMNS, Column("fastest peer")], fastest)


def markdown(rows: Sequence[Record]) -> str:
    return f"{markdown_table(SCORES, scores(rows))}\n\n{network_table(rows)}"


RUN = [Column("pass", 9), Column("batch", 5)]
COLUMNS = [Column("network", 11), *RUN, Column("ours", 10, duration), Column("ratio", 6, figure)]
SCORES = [Column("kind", 5), *RUN, *STATISTICS, Column("peers")]
MODE = Mode([*COLUMNS, Column("peers")], measure, summary, markdown=markdown)
