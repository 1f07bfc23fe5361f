"""Local contrast normalisation, over a neighbourhood of pixels in all the planes."""

import numpy as np
from numpy.typing import ArrayLike

from .. import _functions as kernels
from .._algorithm import use_convolution
from .._core.bridge import as_array
from ._layer import Layer
from ._module import Module
from ._sums import total
from ._values import Array, Value, expect_rank

# Magnitudes within 2**±n of 1 leave room in each dtype for their squares, and for a gradient over
# those.
SINGLE_EXPONENT, DOUBLE_EXPONENT = 30, 400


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

    def _filters(self) -> list[Array]:
        """The 2-D filters which, one after another, make a mean within a plane."""
        unit = self.kernel / self.kernel.sum(dtype=np.float64)
        return [unit] if unit.ndim == 2 else [unit[None], unit[:, None]]

    def _factors(self) -> list[Array]:
        """The same, for the sum of all the planes."""
        first, *rest = self._filters()
        return [first / self.nInputPlane, *rest]

    def _filtered(self, plane: Array, backwards: bool = False) -> Array:
        """One plane, with zeros around it. `backwards` gives the gradient of that."""
        with use_convolution("direct"):  # A transform's error would swamp a quiet region.
            for factor in self._filters():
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
        return self._filtered(np.ones((1, *input.shape[-2:]), input.dtype))

    def _settings(self) -> list[str]:
        self._check_kernel()  # Loading a file describes each layer, to find such faults.
        size = f"{self.kernel.shape[-1]}x{len(self.kernel)}"
        return [str(self.nInputPlane), size, *super()._settings()[1:]]


def _over_planes(image: Array) -> Array:
    return total(image, -3, keepdims=True, mean=True)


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

    def _scale(self, input: Array) -> Array | None:
        """None if the squares that matter are in range, else a float64 factor for each image."""
        limit = SINGLE_EXPONENT if input.itemsize < 8 else DOUBLE_EXPONENT
        peak = float(max(input.max(initial=0), -input.min(initial=0)))
        if peak < 2.0**limit and self.threshold > 2.0**-limit:
            return None
        peaks = abs(input).max((-3, -2, -1), keepdims=True, initial=0, where=np.isfinite(input))
        exponents = np.frexp(peaks)[1]
        scale: Array = np.ldexp(1.0, exponents.clip(-DOUBLE_EXPONENT, DOUBLE_EXPONENT) - exponents)
        return scale

    def updateOutput(self, input: Array) -> Value:
        coverage, scale = self._coverage(input), self._scale(input)
        image, unit = (input, 1) if scale is None else (input * scale, scale)
        root = np.sqrt(self._filtered(_over_planes(image * image)))
        divisor = root / coverage
        low = divisor <= float(self.threshold) * unit
        np.copyto(divisor, float(self.thresval) * unit, where=low)
        self._saved = root, divisor, coverage, low, scale
        return (image / divisor).astype(input.dtype, copy=False)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        root, divisor, coverage, low, scale = self._recall()
        image = input if scale is None else input * scale
        direct = gradOutput / divisor
        by_root = _over_planes(direct * image) / (divisor * coverage)
        by_squares = np.divide(by_root, root, out=np.zeros_like(root), where=~low)
        gradInput = direct - image * self._filtered(by_squares, True)
        return gradInput if scale is None else (gradInput * scale).astype(input.dtype, copy=False)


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
