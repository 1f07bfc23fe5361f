"""Opens the frozen pickles of releases up to 0.2.0, which hold a tree of fused layers.

They name classes in `thnn_cy.nn._freezing`, `_fused` and `_fused_linear`, and the package makes
those names stand for this module. As it is unpickled, each object turns into the plain layers that
it stood for. The outermost then freezes them again.
"""

import math
from typing import Any

from . import _frozen
from ._activations import HardTanh, LeakyReLU, PReLU
from ._connected import Linear
from ._containers import ConcatTable, Sequential
from ._convolutions import (
    SpatialDilatedConvolution,
    SpatialFullConvolution,
    VolumetricDilatedConvolution,
    VolumetricFullConvolution,
)
from ._module import Module
from ._tables import CAddTable

MODULES = "_freezing", "_fused", "_fused_linear"
CONVOLUTIONS: dict[tuple[int, bool], type[Module]] = {
    (4, False): SpatialDilatedConvolution,
    (4, True): SpatialFullConvolution,
    (5, False): VolumetricDilatedConvolution,
    (5, True): VolumetricFullConvolution,
}
Chain, Packings = Sequential, dict
State = dict[str, Any]


class Retired:
    def __setstate__(self, state: State) -> None:
        successor = self.successor(state)
        self.__class__, self.__dict__ = type(successor), vars(successor)  # type: ignore[assignment]

    def successor(self, state: State) -> Module:
        raise NotImplementedError


def activated(layer: Module, state: State) -> Sequential:
    """The layer, and then the activation that it had taken over."""
    net, slopes = Sequential(layer), state.get("slopes")
    if slopes is not None and (slopes == slopes[0]).all():
        net.add(LeakyReLU(float(slopes[0])))
    elif slopes is not None:
        net.add(PReLU._of({"nOutputPlane": len(slopes), "weight": slopes}))
    if "low" in state:
        net.add(HardTanh(state["low"], state.get("high", math.inf)))
    return net


class FusedLinear(Retired):
    def successor(self, state: State) -> Module:
        return activated(Linear._of({"weight": state["weight"], "bias": state["bias"]}), state)


class FusedConvolution(Retired):
    def successor(self, state: State) -> Module:
        weight, transposed, groups = state["weight"], state["transposed"], state["groups"]
        inputs = len(weight) if transposed else weight.shape[1] * groups
        fields = {"weight": weight, "bias": state["bias"], "groups": groups}
        fields |= {"nInputPlane": inputs, "nOutputPlane": state["planes"]}
        windows = state["window"][2:].reshape(3, 4).tolist()
        for i in range(2 - weight.ndim, 0):
            names = (name + "THW"[i] for name in ("k", "d", "pad", "dilation", "adj"))
            fields.update(zip(names, [weight.shape[i], *windows[i]], strict=True))
        return activated(CONVOLUTIONS[weight.ndim, transposed]._of(fields), state)


class Residual(Retired):
    def successor(self, state: State) -> Module:
        *branches, (convolution, *activations) = state["modules"]
        branches[state["main"]].add(convolution)
        return Sequential(ConcatTable(*branches), CAddTable(), *activations)


class Frozen(Retired):
    def successor(self, state: State) -> Module:
        frozen = _frozen.freeze(state.pop("network"))
        del state["copies_input"]
        vars(frozen).update(state)
        return frozen
