"""ncnn in float32, on what pnnx makes of the model for these shapes, with shape hints added."""

import re
from importlib import metadata
from pathlib import Path
from typing import Any

import ncnn

from ...suites.model import Model
from .. import Array
from ..ncnn import loaded, shape_hint
from . import Call, run_converter

# pnnx names its files after the model's.
LAYERS, WEIGHTS, EXAMPLE = "pnnx.ncnn.param", "pnnx.ncnn.bin", "pnnx_ncnn.py"
HINTED = "hinted.ncnn.param"
NO_BATCH = 233  # This is ncnn's mark for an array without a batch axis.


class Network:
    def __init__(self, model: Model, layers: str, threads: int) -> None:
        self.net = loaded(model.folder / layers, model.folder / WEIGHTS, threads)
        # Only the example script tells which axis pnnx took for the batch.
        script = (model.folder / EXAMPLE).read_text()
        found = re.findall(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)", script)
        self.batch_axes = {blob: int(axis) for blob, axis in found}
        self.outputs = [f"out{i}" for i in range(len(model.outputs))]

    def extractor(self, inputs: dict[str, Array]) -> Any:
        extractor = self.net.create_extractor()
        for i, x in enumerate(inputs.values()):
            matrix = ncnn.Mat(x, self.batch_axes.get(f"in{i}", NO_BATCH))
            extractor.input(f"in{i}", matrix.clone(self.net.opt.blob_allocator))
        return extractor

    def __call__(self, inputs: dict[str, Array]) -> list[Array]:
        extractor = self.extractor(inputs)
        return [
            extracted(extractor, blob).numpy(batch_index=self.batch_axes.get(blob, NO_BATCH))
            for blob in self.outputs
        ]


def extracted(extractor: Any, blob: str) -> Any:
    matrix = ncnn.Mat()
    if extractor.extract(blob, matrix):  # The form that returns its result copies it.
        raise RuntimeError(f"it cannot compute the blob {blob}")
    return matrix


def with_hints(model: Model) -> list[str]:
    """pnnx leaves the hints out, so this runs the network once and notes the shape of each blob."""
    lines = (model.folder / LAYERS).read_text().splitlines()
    if any(len(input.shape) > 4 for input in model.inputs):
        return lines  # Layers on volumes have no choice of algorithm to make.
    network = Network(model, LAYERS, threads=1)
    extractor = network.extractor(model.arrays())
    extractor.set_light_mode(False)
    for at, line in enumerate(lines[2:], 2):
        _, _, inputs, outputs, *rest = line.split()
        made = [extracted(extractor, blob) for blob in rest[int(inputs) :][: int(outputs)]]
        if all(matrix.dims <= 3 for matrix in made):
            lines[at] += " " + shape_hint(*((m.dims, m.w, m.h, m.c) for m in made))
    return lines


def convert(model: Model) -> None:
    folder = model.folder
    if (folder / HINTED).exists():
        return
    # The package's Python side only wraps this program, and would import PyTorch.
    program = Path(str(metadata.distribution("pnnx").locate_file("pnnx/pnnx")))
    (folder / "pnnx.onnx").unlink(missing_ok=True)
    (folder / "pnnx.onnx").symlink_to(model.pinned)  # pnnx takes the shapes that this declares.
    try:
        run_converter([program, "pnnx.onnx", "fp16=0"], folder / EXAMPLE)
    finally:
        for spare in folder.glob("pnnx.pnnx*"):  # These are three more copies of the weights.
            spare.unlink()
    (folder / HINTED).write_text("\n".join([*with_hints(model), ""]))


def load(model: Model, threads: int) -> Call:
    return Network(model, HINTED, threads)
