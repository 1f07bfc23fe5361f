"""BatchNormalization, and the layers whose input is a list of indices."""

from collections.abc import Iterator

import numpy as np

from thnn_cy._workloads.case import Array, Case

from . import Shape, case


def normalization(shape: Shape, train: bool) -> Case:
    channels = (shape[1],)
    return case(
        "BatchNormalization",
        shape,
        "" if train else "evaluating",
        passes=("forward", "input") if train else ("forward",),
        verbs={"input": "backward"},
        unread=(),
        weight=channels,
        bias=channels,
        running_mean=channels,
        running_var=lambda rng: rng.uniform(0.5, 2, channels),
        train=train,
    )


def sparse_layers(batch: int, run: int, rows: int, width: int) -> Iterator[Case]:
    """`batch` samples of `run` entries each, on a table of `rows` by `width`."""
    count, note = batch * run, f"of {rows}x{width}"

    def keys(rng: np.random.Generator) -> Array:
        return rng.integers(rows, size=count)

    def entries(rng: np.random.Generator) -> Array:
        return np.stack([np.arange(count) // run, keys(rng), rng.standard_normal(count)], axis=1)

    table = rows, width
    yield case("LookupTable", (count,), note, input=keys, gradOutput=(count, width), weight=table)
    yield case(
        "LookupTable",
        (count,),
        f"{note} renorm",
        passes=("forward",),
        verbs={"forward": "renorm"},
        idx=keys,
        maxNorm=1.0,
        weight=table,
    )
    yield case(
        "IndexLinear",
        (batch, run),
        note,
        passes=("forward",),
        keys=keys,
        values=(count,),
        sizes=lambda _: np.full(batch, run),
        cumSumSizes=lambda _: run * np.arange(1, batch + 1),
        bias=(width,),
        weight=table,
    )
    yield case(
        "SparseLinear",
        (batch, run),
        note,
        input=entries,
        output=(batch, width),
        gradOutput=(batch, width),
        weight=(width, rows),
        bias=(width,),
    )


BATCHES = [(16, 32), (256, 1024), (16384, 256), (4, 8, 8, 8), (32, 512, 7, 7), (32, 64, 56, 56)]
TABLES = [(8, 4, 100, 16), (128, 32, 10_000, 64), (512, 64, 50_000, 256)]

CASES = [
    *(normalization(shape, train) for shape in BATCHES for train in (True, False)),
    *(each for sizes in TABLES for each in sparse_layers(*sizes)),
]
