"""Local contrast normalisation, over a neighbourhood of pixels in all the planes."""

import numpy as np
from numpy.typing import ArrayLike

from .. import _functions as kernels
from .._algorithm import use_convolution
from .._core.bridge import as_array
from ._layer import Layer
from ._module import Module
from ._values import Array, Value, expect_rank


class Neighbourhood(Layer, fields="nInputPlane kernel"):
    """A layer that weights the pixels around each one by `kernel`, whatever that sums to."""

    def __init__(self, nInputPlane: int = 1, kernel: ArrayLike | None = None) -> None:
        self.nInputPlane = nInputPlane
        self.kernel = as_array(np.ones((9, 9)) if kernel is None else kernel).astype(np.float32)
        self._check_kernel()

    def _check_kernel(self) -> None:
        shape = self.kernel.shape
        if len(shape) not in (1, 2) or not all(size % 2 for size in shape):
            raise ValueError(f"kernel has shape {shape}, expected one or two odd sizes")
        if not 0 < abs(self.kernel.sum()) < np.inf:
            raise ValueError(f"kernel sums to {self.kernel.sum()}, so it weights no mean")

    def _factors(self) -> list[Array]:
        """The 2-D filters which, one after another, make a mean over all the planes."""
        unit = self.kernel / self.kernel.sum(dtype=np.float64)
        first, *rest = [unit] if unit.ndim == 2 else [unit[None], unit[:, None]]
        return [first / self.nInputPlane, *rest]

    def _filtered(self, plane: Array, backwards: bool = False) -> Array:
        """One plane, with zeros around it. `backwards` gives the gradient of that."""
        with use_convolution("direct"):  # A transform's error would swamp a quiet region.
            for factor in self._factors():
                weight = (np.flip(factor) if backwards else factor).astype(plane.dtype)
                padH, padW = (size // 2 for size in weight.shape)
                plane = kernels.SpatialConvolutionMM_updateOutput(
                    plane, weight=weight[None, None], padW=padW, padH=padH
                )
        return plane

    def _coverage(self, input: Array) -> Array:
        """The share of each pixel's neighbourhood that lies in the image."""
        expect_rank(input, 3, 4)
        if input.shape[-3] != self.nInputPlane:
            raise ValueError(f"input has {input.shape[-3]} planes, expected {self.nInputPlane}")
        return self._filtered(np.full((1, *input.shape[-2:]), self.nInputPlane, input.dtype))

    def _settings(self) -> list[str]:
        self._check_kernel()  # Loading a file describes each layer, to find such faults.
        size = f"{self.kernel.shape[-1]}x{len(self.kernel)}"
        return [str(self.nInputPlane), size, *super()._settings()[1:]]


def _over_planes(image: Array) -> Array:
    total: Array = image.sum(-3, keepdims=True)
    return total


class SpatialSubtractiveNormalization(Neighbourhood):
    """Subtracts the mean around each pixel, taken over all the planes.

    `kernel` weights that mean, and is 9x9 ones by default. A 1-D kernel serves both axes.
    """

    def updateOutput(self, input: Array) -> Value:
        self._saved = coverage = self._coverage(input)
        return input - self._filtered(_over_planes(input)) / coverage

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        return gradOutput - self._filtered(_over_planes(gradOutput) / self._recall(), True)


class Dividing(Neighbourhood, fields="threshold thresval"):
    threshold = thresval = 1e-4

    def __init__(
        self,
        nInputPlane: int = 1,
        kernel: ArrayLike | None = None,
        threshold: float = 1e-4,
        thresval: float | None = None,
    ) -> None:
        super().__init__(nInputPlane, kernel)
        self.threshold, self.thresval = threshold, threshold if thresval is None else thresval


class SpatialDivisiveNormalization(Dividing):
    """Divides by the root mean square around each pixel, taken over all the planes.

    `kernel` is as in SpatialSubtractiveNormalization. A divisor that is not above `threshold`
    becomes `thresval`, which defaults to `threshold`. As in Torch7, the share of a neighbourhood
    that lies in the image divides the root, and not the squares under it.
    """

    def updateOutput(self, input: Array) -> Value:
        coverage = self._coverage(input)
        root = np.sqrt(self._filtered(_over_planes(input * input)))
        divisor = root / coverage
        low = divisor <= float(self.threshold)
        divisor[low] = self.thresval
        self._saved = root, divisor, coverage, low
        return input / divisor

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        root, divisor, coverage, low = self._recall()
        direct = gradOutput / divisor
        by_root = _over_planes(direct * input) / (divisor * coverage)
        by_squares = np.divide(by_root, root, out=np.zeros_like(root), where=~low)
        return direct - input * self._filtered(by_squares, True)


class SpatialContrastiveNormalization(Dividing):
    """SpatialSubtractiveNormalization, then SpatialDivisiveNormalization."""

    def _stages(self) -> list[Module]:
        kinds = SpatialSubtractiveNormalization, SpatialDivisiveNormalization
        return [kind._of({name: getattr(self, name) for name in kind.fields}) for kind in kinds]

    def updateOutput(self, input: Array) -> Value:
        centring, dividing = self._stages()
        centred = centring.updateOutput(input)
        self._saved = centring, dividing, centred
        return dividing.updateOutput(centred)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        centring, dividing, centred = self._recall()
        return centring.updateGradInput(input, dividing.updateGradInput(centred, gradOutput))
