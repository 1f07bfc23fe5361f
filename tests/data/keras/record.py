"""Records what Keras 2's locally connected layers compute, in layers.npz beside this file.

It needs `pip install tensorflow-cpu==2.15.1`, and nothing of thnn_cy. All the numbers are small
integers, so every sum is exact.
"""

import itertools
import json
from pathlib import Path

import keras
import numpy as np

# The input's size, the kernel's size and the strides.
WINDOWS = [
    ((7,), (3,), (1,)),
    ((8,), (4,), (3,)),
    ((4, 5), (3, 2), (1, 1)),
    ((6, 5), (3, 4), (2, 3)),
]
INPUTS, FILTERS = 2, 3
LAYERS = {1: keras.layers.LocallyConnected1D, 2: keras.layers.LocallyConnected2D}

rng = np.random.default_rng(0)
index, numbers = [], []
for (size, kernel_size, strides), padding, data_format, implementation in itertools.product(
    WINDOWS, ("valid", "same"), ("channels_last", "channels_first"), (1, 2, 3)
):
    if (padding, implementation) == ("same", 1):
        continue  # Keras refuses this.
    settings = {
        "kernel_size": kernel_size,
        "strides": strides,
        "padding": padding,
        "data_format": data_format,
        "implementation": implementation,
    }
    layer = LAYERS[len(size)](FILTERS, **settings)
    shape = (*size, INPUTS) if data_format == "channels_last" else (INPUTS, *size)
    x = rng.integers(-9, 10, (2, *shape)).astype(np.float32)
    layer.build(x.shape)
    layer.set_weights([rng.integers(-3, 4, each.shape) for each in layer.get_weights()])
    arrays = x, *layer.get_weights(), layer(x).numpy()
    index.append({"settings": settings, "shapes": [array.shape for array in arrays]})
    numbers += [array.ravel() for array in arrays]

np.savez_compressed(
    Path(__file__).with_name("layers.npz"),
    index=np.frombuffer(json.dumps(index).encode(), np.uint8),
    numbers=np.concatenate(numbers).astype(np.int16),
)
