"""What `run` needs to know about a network, for each kind of file."""

import re
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._loading import is_onnx
from ..graph.tiles import Progress
from ..graph.values import Graph, placeholder
from ..graph.views import Array, Shape
from . import batches, common

if TYPE_CHECKING:
    from ..nn import Module
    from ..nn._frozen import Frozen
    from ..onnx import Model

PLANE_COUNTS = (1, 3)  # Of a picture.


def first_planes(net: "Module") -> tuple[int | None, int]:
    """How many planes the first layer that cares expects, and on which axis from the end."""
    for layer in net.listModules():
        if layer.weight is not None or {"running_mean", "nInputPlane"} & {*layer.fields}:
            count = getattr(layer, "nInputPlane", None) or len(getattr(layer, "running_mean", ()))
            return count, -4 if type(layer).__name__.startswith("Volumetric") else -3
    return None, -3


def unflattened(net: "Module") -> "Module":
    """Without a last View that turns each picture into a row, as waifu2x's networks have."""
    from .. import nn

    if type(net) is nn.Sequential and net.modules:
        last = net.modules.pop()
        if not (isinstance(last, nn.View) and len(last.size) == 1):
            net.add(unflattened(last))
    return net


class Network:
    frozen: "Frozen"
    dtype: np.dtype[Any]
    planes: int | str | None
    plane_axis: int  # Counted from the end.
    size: tuple[int | None, ...] = (None, None)  # The height and width that a picture must have.
    batched = True  # Whether a picture gets a batch axis.

    def check_takes_pictures(self) -> None:
        """Raises if the network declares an input that no picture can be."""

    def graph_for(self, shape: Shape) -> Graph:
        return self.frozen._runner.graph_for([placeholder(shape, self.dtype)])

    def check_shape(self, shape: Shape) -> None:
        """Raises if the network declares another shape."""

    def free_axes(self, shape: Shape) -> list[int]:
        """The axes of height, width and any depth that may have another length."""
        if self.plane_axis == -1:
            return [*range(self.batched, len(shape) - 1)]
        return [*range(len(shape))][self.plane_axis + 1 :] if len(shape) > 2 else []

    def forward(
        self, input: Array, side: int | None = None, progress: Progress | None = None
    ) -> list[Array]:
        from ..nn._values import leaves

        if side:
            return leaves(self.frozen._compute_in_tiles(input, side, progress))
        return leaves(self.frozen.forward(input))

    def release_memory(self) -> None:
        """Frees what the last run has left, which would not count as available."""
        self.frozen._runner.arenas.idle.clear()

    def check_outputs(self, input: Array, outputs: list[Array], advice: str) -> None:
        """Raises if the network has misread the input without failing."""


class Layers(Network):
    """A Torch7 network, whose layers hint at the input that it takes."""

    def __init__(self, net: "Module", options: Namespace, writes_pictures: bool) -> None:
        names = options.layer
        self.net = unflattened(net) if writes_pictures and not names else net
        outputs = names and [int(name) if re.fullmatch(r"-\d+", name) else name for name in names]
        self.frozen = cast("Frozen", self.net.freeze(outputs))
        self.planes, self.plane_axis = first_planes(self.net)
        self.dtype, self.training = self.net._dtype(), options.training
        if self.training:
            self.net.training()

    def forward(
        self, input: Array, side: int | None = None, progress: Progress | None = None
    ) -> list[Array]:
        from ..nn._values import leaves

        if self.training:
            return leaves(self.net.forward(input))
        return super().forward(input, side, progress)

    def release_memory(self) -> None:
        super().release_memory()
        self.net.clearState()

    def check_outputs(self, input: Array, outputs: list[Array], advice: str) -> None:
        batches.check(self.net, input, outputs, advice)


class Declared(Network):
    """An ONNX model, which declares the input that it takes."""

    def __init__(self, model: "Model", training: bool) -> None:
        if training:
            raise ValueError("--training does not apply to an ONNX model")
        if len(model.inputs) != 1:
            names = [info.name for info in model.inputs]
            raise ValueError(f"the model takes the inputs {names}, and `run` can give only one")
        self.frozen, self.input = model, model.inputs[0]
        self.dtype, shape = common.dtype_of(self.input), self.input.shape or ()
        self.batched = len(shape) != 3
        shape = (None,) * (3 - len(shape)) + shape
        self.plane_axis = -4 if len(shape) == 5 else -3
        if shape[-1] in PLANE_COUNTS and shape[self.plane_axis] not in PLANE_COUNTS:
            self.plane_axis = -1
        self.planes = shape[self.plane_axis]
        axes = shape[-3:-1] if self.plane_axis == -1 else shape[-2:]
        self.size = tuple(length if isinstance(length, int) else None for length in axes)

    def check_takes_pictures(self) -> None:
        has_other_planes = isinstance(self.planes, int) and self.planes not in PLANE_COUNTS
        if has_other_planes or (
            self.input.shape is not None and len(self.input.shape) not in (3, 4)
        ):
            raise ValueError(f"the model takes {self.input}, not a picture; give it a .npy file")

    def check_shape(self, shape: Shape) -> None:
        self.frozen._sources_inputs(np.broadcast_to(np.zeros((), self.dtype), shape))

    def free_axes(self, shape: Shape) -> list[int]:
        declared = self.input.shape or (None,) * len(shape)
        return [axis for axis in super().free_axes(shape) if not isinstance(declared[axis], int)]


def last_values(path: str) -> str:
    """The names of the values near an ONNX model's end, which is where its features are."""
    from ..onnx.files import parsed

    nodes = [n for n in parsed(Path(path).read_bytes()).graph.node if n.op_type != "Constant"]
    return ", ".join(f"{node.output[0]} ({node.op_type})" for node in nodes[-10:])


def load(options: Namespace, writes_pictures: bool) -> Network:
    values = options.layer if is_onnx(options.model) else None
    try:
        net = common.load(options, values)
    except ValueError as error:
        if "no values named" not in str(error):
            raise
        raise ValueError(f"{error}; its last are {last_values(options.model)}") from None
    if common.is_model(net):
        return Declared(net, options.training)
    return Layers(net, options, writes_pictures)
