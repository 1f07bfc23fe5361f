"""NumPy's BLAS, for a 1x1 convolution of one image without a bias."""

from functools import partial

import numpy as np

from . import Contender, Values


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    weight = a["weight"][:, :, 0, 0].copy()
    image = a["input"].reshape(weight.shape[1], -1).copy()
    product = partial(np.matmul, weight, image)
    return {"BLAS": Contender(product, lambda y: [y.reshape(a["gradOutput"].shape)])}
