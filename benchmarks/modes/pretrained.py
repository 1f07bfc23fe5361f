"""A trained ResNet-18 in our layers against PyTorch's logits. It downloads 47 MB of weights."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from thnn_cy._workloads.table import Column, Record

from ..compare import difference
from ..layers import network
from ..networks import Array, trained_resnet18
from ..remote import Peers
from . import Mode

# ImageNet's, by colour.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photograph() -> Array:
    """Grace Hopper in uniform, from Matplotlib's sample data."""
    from matplotlib import get_data_path
    from matplotlib.image import imread

    pixels = imread(Path(get_data_path(), "sample_data", "grace_hopper.jpg"))[60:508, 32:480] / 255
    halved = pixels.reshape(224, 2, 224, 2, 3).mean((1, 3))
    return np.ascontiguousarray(((halved - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def measure(options: Namespace) -> Iterator[Record]:
    x, net = photograph(), network(trained_resnet18()).evaluate()
    with closing(Peers(options.threads)) as peers:
        peer = peers["networks"]
        peer.ask("prepare", "trained ResNet-18", "frozen", {"input": x})
        expected = peer.ask("results", "PyTorch")
    for name, ours in {"plain": net, "frozen": net.freeze()}.items():
        logits = ours.forward(x)
        error = difference([logits], expected)
        top = str(np.argsort(-logits[0])[:3].tolist())
        yield {"network": name, "top classes": top, "error": error, "correct": error <= 1e-5}


def summary(rows: Sequence[Record]) -> str:
    worst = max(row["error"] for row in rows)
    return f"The logits are within {worst:.1e} of the largest. 457 is a bow tie, and 834 a suit."


COLUMNS = [Column("network"), Column("top classes", 16), Column("error", 8, "{:.1e}".format)]
MODE = Mode(COLUMNS, measure, summary)
