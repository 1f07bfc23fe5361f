"""The plain definition of local response normalisation."""

import numpy as np


def definition(x, g, size, alpha, beta, k):
    offsets = np.arange(x.shape[-3]) - np.arange(x.shape[-3])[:, None]
    window = (offsets >= -((size - 1) // 2)) & (offsets <= size // 2)
    base = k + alpha / size * np.einsum("cd,...dhw->...chw", window, x * x)
    owed = np.einsum("cd,...chw->...dhw", window, g * x * base ** (-beta - 1))
    return x * base**-beta, g * base**-beta - 2 * alpha / size * beta * x * owed
