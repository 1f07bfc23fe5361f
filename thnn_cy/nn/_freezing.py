"""Turns a network into one for inference only."""

import copy
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from ._activations import HardTanh, LeakyReLU, PReLU, Threshold
from ._connected import Linear
from ._containers import Bottle, Branches, ConcatTable, Sequential, run_on
from ._convolutions import (
    Convolution,
    SpatialConvolution,
    SpatialDepthWiseConvolution,
    SpatialFullConvolution,
    VolumetricConvolution,
    VolumetricFullConvolution,
)
from ._dropout import Dropping
from ._fused import BUFFERS, INFERENCE, Buffers, Chain, Fused, FusedConvolution, Residual
from ._fused_linear import FusedLinear
from ._graph import gModule
from ._models import Inception
from ._module import GRADIENTS, Module
from ._normalization import BatchNormalization
from ._shapes import Identity
from ._sparse import LookupTable
from ._tables import CAddTable
from ._values import Array, Value, copied, is_c_ordered

FORWARD = SpatialConvolution | VolumetricConvolution
TRANSPOSED = SpatialFullConvolution | VolumetricFullConvolution


def acts_as(layer: Module, kind: type[Module]) -> bool:
    """Whether a layer is of this class, or of a subclass that computes the same."""
    return (
        isinstance(layer, kind)
        and type(layer).updateOutput is kind.updateOutput
        and not layer._is_custom()
    )


def scaling_of(layer: Any, planes: int, rank: int) -> tuple[Array, Any] | None:
    """The factors and shifts by plane that a layer amounts to, on a batch of this rank."""
    if acts_as(layer, Dropping) and not layer.stochastic_inference:
        return np.full(planes, 1 if layer.v2 else 1 - layer.p), 0
    if not acts_as(layer, BatchNormalization):
        return None
    variance = layer.running_var.astype(np.float64) + layer.eps
    if (layer.nDim, len(variance)) != (rank, planes) or not (variance > 0).all():
        return None
    factors = (1 if layer.weight is None else layer.weight) / np.sqrt(variance)
    return factors, (0 if layer.bias is None else layer.bias) - layer.running_mean * factors


def absorb_activation(fused: Fused, layer: Any) -> bool:
    if acts_as(layer, Threshold) and layer.threshold == layer.val:
        fused.low = layer.val
    elif acts_as(layer, HardTanh):
        fused.low, fused.high = layer.min_val, layer.max_val
    elif acts_as(layer, LeakyReLU):
        fused.slopes = np.full(fused.planes, layer.negval, fused.weight.dtype)
    elif acts_as(layer, PReLU) and (
        layer.weight.size == 1 or (layer.weight.size == fused.planes and fused.weight.ndim == 4)
    ):
        fused.slopes = np.resize(layer.weight, fused.planes)
    else:
        return False
    return True


def absorb(before: Any, layer: Module) -> bool:
    """Makes `before` do the work of the layer that follows it, if it can."""
    fused = before.modules[-1] if isinstance(before, Residual) else before
    if not isinstance(fused, Fused) or fused.activates:
        return False
    scaling = scaling_of(layer, fused.planes, fused.weight.ndim) if fused is before else None
    if scaling:
        fused.scale_planes(*scaling)
    elif not absorb_activation(fused, layer):
        return False
    fused.parts.append(type(layer).__name__)
    return True


def residual(table: Module, adding: Module) -> Residual | None:
    """Two branches and their sum as one layer, if one ends in a convolution."""
    if not (type(table) is ConcatTable and type(adding) is CAddTable and len(table.modules) == 2):
        return None
    first, second = (m if isinstance(m, Chain) else Chain(m) for m in table.modules)
    for main, branch in enumerate((first, second)):
        last = branch.modules[-1] if branch.modules else None
        # Done in place, the sum would go into the first branch's value, which others may see.
        # And the convolution now runs after the second branch, which must not alter its input.
        if main == 1:
            safe = not adding.inplace
        else:
            safe = not second._overwrites_input() or any(map(is_private, first.modules[:-1]))
        if isinstance(last, FusedConvolution) and not last.activates and safe:
            return Residual(first, second, main)
    return None


def links(layer: Module) -> Iterator[Module]:
    if acts_as(layer, Sequential):
        for child in layer.modules:
            yield from links(child)
    elif not acts_as(layer, Identity):
        yield layer


def chain(sequence: Module) -> Chain:
    layers: list[Module] = []
    for layer in map(rewritten, links(sequence)):
        if layers and (block := residual(layers[-1], layer)):
            layers[-1] = block
        elif not (layers and absorb(layers[-1], layer)):
            if acts_as(layer, Threshold) and layers and is_private(layers[-1]):
                layer.inplace = layer.val <= layer.threshold  # type: ignore[attr-defined]
            layers.append(layer)
    return Chain(*layers)


def is_private(layer: Module) -> bool:
    """Whether only the next layer sees this one's output."""
    return layer._fresh and not layer.inplace


def graph(old: gModule) -> gModule:
    readers = Counter(parent for step in old.steps for parent in step.parents)
    modules: list[Module] = []
    makers: dict[int, Module] = {}  # The layer whose output is a step's value.
    steps = []
    for position, step in enumerate(old.steps):
        if step.layer is not None:
            layer, (parent, *others) = rewritten(old.modules[step.layer]), step.parents or (-1,)
            if not others and readers[parent] == 1 and absorb(makers.get(parent), layer):
                step, makers[position] = step._replace(layer=None), makers[parent]
            else:
                step, makers[position] = step._replace(layer=len(modules)), layer
                modules.append(layer)
        steps.append(step)
    return gModule.from_steps(modules, steps, old.nInputs)


def rewritten(layer: Any) -> Module:
    """What stands for one use of a layer. It may be changed without affecting another use."""
    if acts_as(layer, Sequential) or acts_as(layer, Identity):
        return chain(layer)
    if acts_as(layer, gModule):
        return graph(layer)
    if any(acts_as(layer, kind) for kind in (Branches, Inception, Bottle)):
        layer = copy.copy(layer)
        layer.modules = [rewritten(child) for child in layer.modules]
    elif acts_as(layer, Linear):
        return FusedLinear(layer)
    elif acts_as(layer, Threshold):
        layer = copy.copy(layer)
    elif acts_as(layer, LookupTable) and layer.maxNorm is not None:
        layer = copy.copy(layer)  # Scaled once here, as threads that share rows would race.
        layer.weight = layer.weight.copy()
        layer._renorm(np.arange(len(layer.weight)))
        layer.maxNorm = None
    elif (
        acts_as(layer, Convolution)
        and isinstance(layer, FORWARD | TRANSPOSED)
        and not isinstance(layer, SpatialDepthWiseConvolution)
        and layer.algorithm is None
    ):
        return FusedConvolution(layer, isinstance(layer, TRANSPOSED))
    result: Module = layer
    return result


class Frozen(Module):
    """What `Module.freeze` returns. Each call runs on a replica that no other call is using."""

    train = False
    _idle: list[tuple[Module, list[Module], Buffers]] | None = None

    def __init__(self, net: Module) -> None:
        gradients = (vars(layer).get(name) for layer in net.listModules() for name in GRADIENTS)
        own = copy.deepcopy(net, dict.fromkeys(map(id, gradients))).evaluate()
        self.network, self.copies_input = rewritten(own), own._overwrites_input()

    def _replica(self) -> tuple[Module, list[Module], Buffers]:
        shared = {id(array): array for _, _, array in self.network._arrays()}
        network = copy.deepcopy(self.network, shared)
        return network, network.listModules(), Buffers()

    @contextmanager
    def _borrowed(self) -> Iterator[Module]:
        idle = vars(self).setdefault("_idle", [])
        try:
            replica = idle.pop()
        except IndexError:
            replica = self._replica()
        network, layers, buffers = replica
        token = BUFFERS.set(buffers)
        try:
            yield network
        finally:
            BUFFERS.reset(token)
            for layer in layers:
                layer.output = layer._saved = None
            idle.append(replica)

    def forward(self, input: Value, *arguments: Any, **options: Any) -> Value:
        if not self.network._is_custom():
            return super().forward(input, *arguments, **options)
        with self._borrowed() as network:  # A subclass may have a `forward` of its own.
            return network.forward(input, *arguments, **options)

    def updateOutput(self, input: Value) -> Value:
        with self._borrowed() as network:
            if self.copies_input or not is_c_ordered(input):  # See `Module._needs_own`.
                input = copied(input)
            return run_on(INFERENCE, network, input)[0]

    def _holds_inplace(self) -> bool:
        return False  # `updateOutput` copies the input where the network needs that.

    def _run(self, input: Value) -> Value:
        return self.updateOutput(input)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a frozen network only runs forward: use the network that it came from")

    _backward = updateGradInput = accGradParameters = training = _convert = _refuse
    parameters = useSpatialConvolutionMM = _refuse

    def freeze(self) -> "Frozen":
        return self

    def __repr__(self) -> str:
        return f"Frozen {self.network!r}"
