"""What `run` needs to know about a network, for each kind of file."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from . import batches, common

if TYPE_CHECKING:
    from ..nn import Module
    from ..onnx import Model

Array = NDArray[Any]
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


class Layers:
    """A Torch7 network, whose layers hint at the input that it takes."""

    size: tuple[int, ...] | None = None  # The height and width that a picture must have.
    batched = True  # Whether a picture gets a batch axis.

    def __init__(self, net: "Module", training: bool, writes_pictures: bool) -> None:
        self.net = unflattened(net) if writes_pictures else net
        self.runner = self.net.training() if training else self.net.freeze()
        self.planes, self.plane_axis = first_planes(self.net)
        self.dtype = self.net._dtype()

    def forward(self, input: Array, is_image: bool) -> list[Array]:
        from ..nn._values import leaves

        try:
            outputs = leaves(self.runner.forward(input))
        except common.REFUSALS:
            self.net.forward(input)  # Its error numbers the layers as `show` does.
            raise
        advice = "try --grey or --size" if is_image else "give it samples of the network's shape"
        batches.check(self.net, input, outputs, advice)
        return outputs


class Declared:
    """An ONNX model, which declares the input that it takes."""

    def __init__(self, model: "Model", training: bool) -> None:
        if training:
            raise ValueError("--training does not apply to an ONNX model")
        if len(model.inputs) != 1:
            names = [info.name for info in model.inputs]
            raise ValueError(f"the model takes the inputs {names}, and `run` can give only one")
        self.model, self.dtype = model, common.dtype_of(model.inputs[0])
        shape = model.inputs[0].shape or ()
        self.batched = len(shape) != 3
        shape = (None,) * (3 - len(shape)) + shape
        self.plane_axis = -4 if len(shape) == 5 else -3
        if shape[-1] in PLANE_COUNTS and shape[self.plane_axis] not in PLANE_COUNTS:
            self.plane_axis = -1
        self.planes = shape[self.plane_axis]
        axes = shape[-3:-1] if self.plane_axis == -1 else shape[-2:]
        fixed = tuple(length for length in axes if isinstance(length, int))
        self.size = fixed if len(fixed) == 2 else None

    def forward(self, input: Array, is_image: bool) -> list[Array]:
        outputs = self.model.forward(input)
        return outputs if isinstance(outputs, list) else [outputs]


def load(options: Namespace, writes_pictures: bool) -> Layers | Declared:
    net = common.load(options)
    if common.is_model(net):
        return Declared(net, options.training)
    return Layers(net, options.training, writes_pictures)
