"""Layers that normalise over a batch, an image or the features."""

from typing import Any, ClassVar

import numpy as np

from .. import _functions as kernels
from ._layer import Kernel, Layer
from ._module import OnePass
from ._norms import Norms
from ._random import fill_uniform
from ._sums import total
from ._values import Array, Value, as_batch, expect_rank


class Affine(Layer, OnePass, fields="weight bias gradWeight gradBias"):
    """A normalisation that may then scale and shift each plane."""

    def _create(self, planes: int) -> None:
        self.weight, self.bias = np.empty(planes, np.float32), np.zeros(planes, np.float32)
        fill_uniform(self.weight, 0, 1)

    def _makes_gradient(self) -> bool:
        return True


class BatchNormalization(Affine, fields="eps momentum affine running_mean running_var"):
    """Normalises each feature of (N, C): by the batch in training, else by running statistics."""

    nDim: ClassVar[int] = 2
    eps, momentum, affine = 1e-5, 0.1, True
    _typed_by = "running_mean"

    def __init__(
        self, nOutput: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        self.eps, self.momentum, self.affine = eps, momentum, affine
        self.running_mean: Array = np.zeros(nOutput, np.float32)
        self.running_var: Array = np.ones(nOutput, np.float32)
        if affine:
            self._create(nOutput)

    def updateOutput(self, input: Array) -> Value:
        output, mean, scale = kernels.BatchNormalization_updateOutput(
            as_batch(input, self.nDim),
            weight=self.weight,
            bias=self.bias,
            running_mean=self._inout(self.running_mean),
            running_var=self._inout(self.running_var),
            train=self.train,
            momentum=self.momentum,
            eps=self.eps,
        )
        self._saved = mean, scale, self.train
        return output if input.ndim == self.nDim else output[0]

    def _backward(self, input: Array, gradOutput: Array, scale: float | None, wanted: bool) -> Any:
        save_mean, save_std, train = self._recall()
        gradInput = kernels.BatchNormalization_backward(
            as_batch(input, self.nDim),
            as_batch(gradOutput, self.nDim),
            gradWeight=None if scale is None else self.gradWeight,
            gradBias=None if scale is None else self.gradBias,
            weight=self.weight,
            running_mean=self.running_mean,
            running_var=self.running_var,
            save_mean=save_mean,
            save_std=save_std,
            train=train,
            scale=scale or 0,
            eps=self.eps,
        )
        return gradInput.reshape(input.shape) if wanted else None

    def _settings(self) -> list[str]:
        return [str(len(self.running_mean)), *super()._settings()]


class SpatialBatchNormalization(BatchNormalization):
    """BatchNormalization of each plane of (N, C, H, W)."""

    nDim = 4


class VolumetricBatchNormalization(BatchNormalization):
    """BatchNormalization of each plane of (N, C, T, H, W)."""

    nDim = 5


class InstanceNormalization(Affine, fields="nOutput eps prev_N"):
    """Normalises each plane of each sample by its own statistics, in either mode.

    It takes images, ([N,] C, H, W), or a batch of volumes, (N, C, T, H, W).
    """

    eps = 1e-5
    prev_N = -1  # Torch7's class builds its inner batch norm when this is not the batch size.

    def __init__(self, nOutput: int, eps: float = 1e-5) -> None:
        self.nOutput, self.eps = nOutput, eps
        self._create(nOutput)

    def _as_one_image(self, array: Array) -> Array:
        return array.reshape(1, -1, *array.shape[1 + (array.ndim > 3) :])

    def updateOutput(self, input: Array) -> Value:
        expect_rank(input, 3, 4, 5)
        if (found := input.shape[input.ndim > 3]) != self.nOutput:
            raise ValueError(f"input has {found} planes, expected {self.nOutput}")
        if not len(input):
            return input.copy()
        planes = self._as_one_image(input)
        count = planes.shape[1]
        shared: dict[str, Any] = {
            "weight": None if self.weight is None else np.tile(self.weight, count // self.nOutput),
            "running_mean": np.zeros(count, input.dtype),
            "running_var": np.ones(count, input.dtype),
            "eps": self.eps,
        }
        bias = None if self.bias is None else np.tile(self.bias, count // self.nOutput)
        output, mean, scale = kernels.BatchNormalization_updateOutput(planes, bias=bias, **shared)
        self._saved = shared | {"save_mean": mean, "save_std": scale}
        return output.reshape(input.shape)

    def _backward(self, input: Array, gradOutput: Array, scale: float | None, wanted: bool) -> Any:
        if not len(input):
            return input.copy() if wanted else None
        planes, gradients = self._as_one_image(input), self._as_one_image(gradOutput)
        by_weight, by_bias = np.zeros((2, planes.shape[1]), input.dtype)
        gradInput = kernels.BatchNormalization_backward(
            planes, gradients, None, by_weight, by_bias, scale=scale or 0, **self._recall()
        )
        if scale is not None:
            for gradient, parts in ((self.gradWeight, by_weight), (self.gradBias, by_bias)):
                if gradient is not None:
                    gradient += total(parts.reshape(-1, self.nOutput), 0)
        return gradInput.reshape(input.shape) if wanted else None


class SpatialCrossMapLRN(Kernel, operator="SpatialCrossMapLRN", scalars="size alpha beta k"):
    """x / (k + alpha * the mean of x*x over `size` neighbouring planes) ** beta."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> None:
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k


class Normalize(Layer, fields="p eps"):
    """Divides each row by its `p`-norm, with `eps` added under the root. `p` may be inf."""

    eps = 1e-10

    def __init__(self, p: float, eps: float = 1e-10) -> None:
        if not p > 0:
            raise ValueError(f"p is {p}, expected a positive number")
        self.p, self.eps = p, eps

    def updateOutput(self, input: Array) -> Value:
        expect_rank(input, 1, 2)
        self._saved = norms = Norms(input, self.p, self.eps)
        return norms.divide(input)

    def updateGradInput(self, input: Array, gradOutput: Array) -> Value:
        norms = self._recall()
        along_output = total(gradOutput * norms.divide(input), -1, keepdims=True)
        return norms.divide(gradOutput - norms.slopes(input) * along_output)
