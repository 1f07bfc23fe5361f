"""The files that Lua Torch7 wrote, and layers written by hand as it would record them."""

import numpy as np

from support import DATA
from thnn_cy import t7

FILES = DATA / "t7"


def layer(name, /, **fields):
    return t7.Record(name if "." in name else f"nn.{name}", {"output": np.empty(0), **fields})


def chain(*layers):
    return layer("Sequential", modules=list(layers))
