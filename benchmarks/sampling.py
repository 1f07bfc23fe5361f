"""Times the grid sampler's options and `warp`. It imports the peers, so it has its own process."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import cv2
import numpy as np
import torch

import thnn_cy
import thnn_cy.torch
from thnn_cy import nn
from thnn_cy._workloads.sampler import flow, sampler
from thnn_cy._workloads.table import Record
from thnn_cy._workloads.timing import race, timer

from .compare import difference

Calls = Mapping[str, Callable[[], Any]]

IMAGES, VOLUMES = [(2, 3, 32, 32), (4, 8, 192, 192)], [(1, 1, 12, 12, 12), (2, 2, 48, 48, 48)]
FEATURES: dict[str, tuple[list[Any], dict[str, Any]]] = {
    "bilinear": (IMAGES, {}),
    "nearest": (IMAGES, {"mode": "nearest"}),
    "bicubic": (IMAGES, {"mode": "bicubic"}),
    "bicubic, reflection": (IMAGES, {"mode": "bicubic", "padding_mode": "reflection"}),
    "pixels and fill": (IMAGES, {"coordinates": "pixels", "fill": 1.0}),
    "channels-last": (IMAGES, {}),
    "volume": (VOLUMES, {}),
    "volume, nearest": (VOLUMES, {"mode": "nearest"}),
}
PICTURES = [(120, 160, 3), (1080, 1920, 3)]
INTERPOLATIONS = {
    "bilinear": cv2.INTER_LINEAR,
    "nearest": cv2.INTER_NEAREST,
    "bicubic": cv2.INTER_CUBIC,
}


def timed(calls: Calls, error: float, tolerance: float) -> Record:
    """The contestants whose names start with "peer" share a column."""
    times = race({name: timer(call) for name, call in calls.items()}, rounds=2, turn=0.02)
    peer = min(time for name, time in times.items() if name.startswith("peer"))
    verdict = {"error": error, "correct": error <= tolerance}
    return {**times, "peer": peer, "ratio": peer / times["NumPy"], **verdict}


def feature_rows(feature: str, shape: tuple[int, ...], options: dict[str, Any]) -> Iterator[Record]:
    case = sampler(shape, flow)
    values = case.draw()
    x, grid, grad = (torch.from_numpy(values[name]) for name in ("input", "grid", "gradOutput"))
    if feature == "channels-last":
        x, grad = (each.contiguous(memory_format=torch.channels_last) for each in (x, grad))
    table, fill = [x.numpy(), grid.numpy()], options.get("fill", 0)
    standard: dict[str, Any] = {"align_corners": True} | ({} if fill else options)
    if fill:
        table[1] = (table[1] + 1) * (np.array(shape[:1:-1], np.float32) - 1) / 2

    layer = getattr(nn, case.operator)(**options)
    forward = {
        "NumPy": partial(thnn_cy.updateOutput, case.operator, *table, **options),
        "layer": partial(layer.forward, table),
        "peer": partial(torch.nn.functional.grid_sample, x, grid, **standard),
    }
    if not fill:
        forward["in PyTorch"] = partial(thnn_cy.torch.grid_sample, x, grid, **standard)
    want = torch.nn.functional.grid_sample(x - fill, grid, **standard).numpy() + fill
    # PyTorch's rounding of positions takes the other neighbour at a few points.
    error = float((abs(forward["NumPy"]() - want) > 1e-3 * abs(want).max()).mean())
    about = {"feature": feature, "case": case.label}
    yield {**about, "pass": "forward", **timed(forward, error, 1e-4)}

    arrays = table[0], None, table[1], None, grad.numpy()
    backward = {
        "NumPy": partial(thnn_cy.updateGradInput, case.operator, *arrays, **options),
        "layer": partial(layer.backward, table, grad.numpy()),
    }
    leaves = x.requires_grad_(), grid.requires_grad_()
    for name in forward.keys() - backward.keys():
        backward[name] = partial(torch.autograd.grad, forward[name](), leaves, grad, True)
    want = backward["peer"]()[0].numpy()
    error = float((abs(backward["NumPy"]()[0] - want) > 1e-3 * abs(want).max()).mean())
    yield {**about, "pass": "backward", **timed(backward, error, 1e-4)}


def warp_row(shape: tuple[int, ...], dtype: str, given: str, mode: str) -> Record:
    """The whole way from the user's arrays to a picture of the same dtype."""
    height, width, _ = shape
    picture = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    grid = sampler((1, 1, height, width), flow).draw()["grid"][0]
    maps = (grid + 1) * np.array([width - 1, height - 1], np.float32) / 2
    own = np.indices((height, width), np.float32)[::-1].transpose(1, 2, 0).copy()
    motion, pair = maps - own, (maps[..., 0].copy(), maps[..., 1].copy())
    flags = INTERPOLATIONS[mode]
    calls: dict[str, Callable[[], Any]] = {
        "NumPy": partial(thnn_cy.warp, picture, maps=pair, mode=mode),
        "peer": partial(cv2.remap, picture, *pair, flags),
    }
    if given == "flow":
        calls = {
            "NumPy": partial(thnn_cy.warp, picture, flow=motion, mode=mode),
            "peer": lambda: cv2.remap(picture, motion + own, None, flags),
            "peer, relative": partial(
                cv2.remap, picture, motion, None, flags | cv2.WARP_RELATIVE_MAP
            ),
        }
    error = difference(*([calls[name]().astype(float)] for name in ("NumPy", "peer")))
    about = {"feature": f"warp, {mode}", "case": f"{height}x{width} {dtype} {given}"}
    return {**about, "pass": "forward", **timed(calls, error, 0.05)}


def main(threads: int) -> None:
    for library in (thnn_cy.set_num_threads, torch.set_num_threads, cv2.setNumThreads):
        library(threads)
    for feature, (shapes, options) in FEATURES.items():
        for shape in shapes:
            for row in feature_rows(feature, shape, options):
                print(json.dumps(row))
    ways = [*product(("uint8", "float32"), ("maps", "flow"), ["bilinear"])]
    ways += [("uint8", "maps", mode) for mode in ("nearest", "bicubic")]
    for shape, way in product(PICTURES, ways):
        print(json.dumps(warp_row(shape, *way)))
