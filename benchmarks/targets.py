"""What each family of workloads is held to: its speed, and its agreement with the peers."""

import math
from typing import NamedTuple


class Target(NamedTuple):
    """`forward` and `backward` are the least geometric means of the ratios in each direction.

    Every case must also reach the ratio `least`, or else the share `floor` of its floor.
    `tolerance` bounds the difference from a peer, as a share of the largest result.
    """

    forward: float
    backward: float
    least: float
    floor: float = math.inf
    tolerance: float = 1e-4


TARGETS = {
    "conv3x3": Target(forward=2.0, backward=3.0, least=1.3),
    "conv": Target(forward=1.5, backward=1.8, least=1.0),
    "conv3d": Target(forward=3.5, backward=4.0, least=2.0),
    "conv64": Target(forward=3.5, backward=3.5, least=2.0, tolerance=1e-11),
    **dict.fromkeys(
        ("local", "local1d", "local3d"), Target(forward=4.5, backward=5.0, least=1.5, floor=0.85)
    ),
    "pool": Target(forward=6.0, backward=1.5, least=1.1),
    # float32 places a point in a wide image only to about 1e-4 of a pixel.
    "sampler": Target(forward=3.0, backward=4.0, least=1.2, tolerance=1e-3),
    "sampler3d": Target(forward=5.0, backward=4.0, least=3.0, tolerance=1e-3),
    "temporal": Target(forward=5.0, backward=8.0, least=2.0),
}

# For each kind of whole model, the least geometric mean of the ratios and the least single ratio.
MODEL_TARGETS = {
    "light": (1.5, 1.1),
    "dense": (2.0, 1.4),
    "volume": (3.0, 2.0),
    "other": (1.3, 1.0),
}
# The same for each row of the mode pytorch.
PYTORCH_TARGETS = {
    "inference": (2.0, 0.97),
    "training": (2.2, 0.97),
    "compile": (3.0, 1.5),
    "inductor": (1.8, 1.0),
}
# These bound the time of loading and a first call, and their memory, in units of ONNX Runtime's.
MOST_START, MOST_MEMORY = 3, 1
