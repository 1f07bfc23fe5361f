"""OpenCV's remap, on interleaved images and with its maps already in pixels."""

from functools import partial
from typing import Any

import cv2
import numpy as np

from . import Array, Contender, Values


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    cv2.setNumThreads(threads)
    images = np.ascontiguousarray(a["input"].transpose(0, 2, 3, 1))
    last_pixel = np.array([images.shape[2] - 1, images.shape[1] - 1])
    points = ((a["grid"] + 1.0) * (last_pixel / 2)).astype(np.float32)

    def forward(maps: list[Any]) -> list[Array]:
        pairs = zip(images, maps, strict=True)
        return [cv2.remap(image, x, y, cv2.INTER_LINEAR) for image, (x, y) in pairs]

    def results(outputs: list[Array]) -> list[Array]:
        return [np.stack([np.atleast_3d(output).transpose(2, 0, 1) for output in outputs])]

    joint = [(xy, None) for xy in points]
    split = [(xy[..., 0].copy(), xy[..., 1].copy()) for xy in points]
    return {
        "OpenCV": Contender(partial(forward, joint), results),
        "OpenCV two maps": Contender(partial(forward, split), results),
    }
