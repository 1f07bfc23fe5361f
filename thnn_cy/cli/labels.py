"""Names and colours for classes: the best of a classifier, or each pixel's in a label map."""

from pathlib import Path

import numpy as np

from ..graph.views import Array
from . import common
from .normalization import strips

MOST_CLASSES = 1 << 16


def read_labels(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    return [line.strip() for line in text.rstrip().splitlines()]


def names_of(count: int, labels: list[str] | None) -> list[str]:
    if labels is not None and len(labels) != count:
        raise ValueError(f"there are {len(labels)} labels for {count} classes")
    return labels or [str(number) for number in range(count)]


def best_classes(output: Array, labels: list[str] | None, top: int) -> list[str]:
    """A line for each sample."""
    if output.ndim > 2 and set(output.shape[-2:]) == {1}:
        output = output[..., 0, 0]
    if output.ndim > 2:
        raise ValueError(f"the output is {common.outline(output)}, not classes; use --output")
    rows = np.atleast_2d(output).astype(np.float64)
    names, tops = names_of(rows.shape[1], labels), np.argsort(-rows, stable=True)[:, :top]
    return [
        ", ".join(f"{names[i]} ({row[i]:.4g})" for i in best)
        for row, best in zip(rows, tops, strict=True)
    ]


def palette(count: int) -> Array:
    """PASCAL VOC's colours. A class's bits are dealt to red, green and blue, from the top down."""
    bits = np.arange(count)[:, None, None] >> np.arange(24).reshape(8, 3) & 1
    colours: Array = np.packbits(bits, axis=1)[:, 0]
    return colours


def label_map(planes: Array, labels: list[str] | None, top: int) -> tuple[Array, str]:
    """The pixels and their legend, from a plane of scores for each class or one of numbers."""
    has_numbers, count = len(planes) == 1, len(planes)
    if has_numbers:
        is_whole = all((planes[strip] % 1 == 0).all() for strip in strips(planes, -3))
        if not (is_whole and planes.min() >= 0 and planes.max() < MOST_CLASSES):
            raise ValueError("the output's one plane does not hold the numbers of classes")
        count = max(int(planes.max()) + 1, len(labels or ()))
    names, colours = names_of(count, labels), palette(count)
    pixels, areas = np.empty((*planes.shape[1:], 3), np.uint8), np.zeros(count)
    for strip in strips(planes, -3):
        classes = planes[strip].astype(int) if has_numbers else planes[strip].argmax(0)[None]
        pixels[None][strip] = colours[classes]
        areas += np.bincount(classes.ravel(), minlength=count) / planes[0].size
    largest = [i for i in np.argsort(-areas, stable=True)[:top] if areas[i]]
    legend = (f"{names[i]} (#{colours[i].tobytes().hex()}, {areas[i]:.1%})" for i in largest)
    return pixels, f", a label map of {', '.join(legend)}"
