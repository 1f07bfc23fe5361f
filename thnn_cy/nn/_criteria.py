"""Loss functions."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _functions as kernels
from .._core.bridge import as_array
from ._pairs import CosineDistance
from ._part import Part
from ._sums import total
from ._values import Array, Value, alike, each, expect_table, summed


class Criterion(Part):
    """A loss. A subclass defines `updateOutput` and `updateGradInput`, with fields as in Module."""

    output: float = 0
    gradInput: Value = None

    def updateOutput(self, input: Value, target: Value) -> float:
        raise NotImplementedError(f"{type(self).__name__} defines no updateOutput")

    def updateGradInput(self, input: Value, target: Value) -> Value:
        raise NotImplementedError(f"{type(self).__name__} defines no updateGradInput")

    def forward(self, input: Value, target: Value = None) -> float:
        """The loss."""
        self.output = self.updateOutput(each(as_array, input), target)
        return self.output

    def backward(self, input: Value, target: Value = None) -> Value:
        """The loss's gradient with respect to `input`."""
        self.gradInput = self.updateGradInput(each(as_array, input), target)
        return self.gradInput


def _optional(weights: ArrayLike | None) -> Array | None:
    return None if weights is None else as_array(weights).astype(np.float64)


class Averaging(Criterion, fields="sizeAverage"):
    """A sum of terms, or with `sizeAverage` their mean."""

    sizeAverage = True

    def __init__(self, sizeAverage: bool = True) -> None:
        self.sizeAverage = sizeAverage


class KernelCriterion(Averaging):
    """The operator of the class's name. Real targets and weights take the input's dtype."""

    _forward_kernel: ClassVar[Callable[..., Any]]
    _input_kernel: ClassVar[Callable[..., Any]]
    _classes: ClassVar[bool] = False  # The target holds class numbers.
    weights: Array | None = None

    def __init_subclass__(cls, **names: str) -> None:
        super().__init_subclass__(**names)
        if forward := getattr(kernels, f"{cls.__name__}_updateOutput", None):
            cls._forward_kernel = forward
            cls._input_kernel = getattr(kernels, f"{cls.__name__}_updateGradInput")

    def _arguments(self, input: Array, target: Value) -> dict[str, Any]:
        if not isinstance(input, np.ndarray) or target is None:
            raise TypeError(f"{type(self).__name__} needs one array and a target")
        target = np.atleast_1d(np.asarray(as_array(target), None if self._classes else input.dtype))
        arguments = {"input": input, "target": target, "sizeAverage": self.sizeAverage}
        if self.weights is not None:
            arguments["weights"] = self.weights.astype(input.dtype, copy=False)
        return arguments

    def updateOutput(self, input: Array, target: Value) -> float:
        return float(type(self)._forward_kernel(**self._arguments(input, target))[0])

    def updateGradInput(self, input: Array, target: Value) -> Value:
        return type(self)._input_kernel(**self._arguments(input, target))


class AbsCriterion(KernelCriterion):
    """abs(x - t)."""


class MSECriterion(KernelCriterion):
    """(x - t)**2."""


class SmoothL1Criterion(KernelCriterion):
    """d*d / 2 where d = abs(x - t) is below 1, and d - 1/2 elsewhere."""


class DistKLDivCriterion(KernelCriterion):
    """t * (log(t) - x), where x holds log-probabilities."""


class SoftMarginCriterion(KernelCriterion):
    """log(1 + exp(-x*t)), for targets of 1 and -1."""


class MarginCriterion(KernelCriterion, fields="margin"):
    """max(0, margin - x*t), for targets of 1 and -1."""

    margin: float = 1

    def __init__(self, margin: float = 1) -> None:
        self.margin = margin

    def _arguments(self, input: Array, target: Value) -> dict[str, Any]:
        return super()._arguments(input, target) | {"margin": self.margin}


class BCECriterion(KernelCriterion, fields="weights"):
    """The cross-entropy of probabilities. `weights` has one for each output, or each element."""

    def __init__(self, weights: ArrayLike | None = None, sizeAverage: bool = True) -> None:
        self.weights, self.sizeAverage = _optional(weights), sizeAverage

    def _arguments(self, input: Array, target: Value) -> dict[str, Any]:
        arguments = super()._arguments(input, target)
        if self.weights is not None and self.weights.size != input.size:
            arguments["weights"] = np.broadcast_to(arguments["weights"], input.shape)
        return arguments


class L1Cost(KernelCriterion):
    """The sum of abs(x). It takes no target."""

    def _arguments(self, input: Array, target: Value) -> dict[str, Any]:
        return {"input": input}


class ClassNLLCriterion(KernelCriterion, fields="weights ignoreIndex", one_based="ignoreIndex"):
    """-x[t], where x holds log-probabilities. `weights` has one for each class."""

    _classes = True
    ignoreIndex = -100

    def __init__(
        self, weights: ArrayLike | None = None, sizeAverage: bool = True, ignoreIndex: int = -100
    ) -> None:
        self.weights, self.sizeAverage = _optional(weights), sizeAverage
        self.ignoreIndex = ignoreIndex

    def _arguments(self, input: Array, target: Value) -> dict[str, Any]:
        return super()._arguments(input, target) | {"ignore_index": self.ignoreIndex}

    def updateOutput(self, input: Array, target: Value) -> float:
        return float(type(self)._forward_kernel(**self._arguments(input, target))[0][0])

    def updateGradInput(self, input: Array, target: Value) -> Value:
        arguments = self._arguments(input, target)
        total_weight = type(self)._forward_kernel(**arguments)[1]
        return type(self)._input_kernel(total_weight=total_weight, **arguments)


class SpatialClassNLLCriterion(ClassNLLCriterion):
    """ClassNLLCriterion at each pixel of (N, C, H, W)."""


class CrossEntropyCriterion(ClassNLLCriterion):
    """ClassNLLCriterion of LogSoftMax(x)."""

    def updateOutput(self, input: Array, target: Value) -> float:
        return super().updateOutput(kernels.LogSoftMax_updateOutput(input), target)

    def updateGradInput(self, input: Array, target: Value) -> Value:
        logs = kernels.LogSoftMax_updateOutput(input)
        gradient = super().updateGradInput(logs, target)
        return kernels.LogSoftMax_updateGradInput(input, gradient, None, logs)


class MultiMarginCriterion(KernelCriterion, fields="p weights margin"):
    """The mean over the other classes j of max(0, margin - x[t] + x[j])**p."""

    _classes = True
    p = 1
    margin: float = 1

    def __init__(self, p: int = 1, weights: ArrayLike | None = None, margin: float = 1) -> None:
        self.p, self.weights, self.margin = p, _optional(weights), margin

    def _arguments(self, input: Array, target: Value) -> dict[str, Any]:
        return super()._arguments(input, target) | {"p": self.p, "margin": self.margin}


class MultiLabelMarginCriterion(KernelCriterion):
    """MultiMarginCriterion for several classes a sample: a target row lists them up to a -1."""

    _classes = True


class MultiLabelSoftMarginCriterion(Averaging, fields="weights"):
    """BCECriterion of Sigmoid(x), and finite for any x. `weights` has one for each output."""

    weights: Array | None = None

    def __init__(self, weights: ArrayLike | None = None, sizeAverage: bool = True) -> None:
        self.weights, self.sizeAverage = _optional(weights), sizeAverage

    def _terms(self, input: Array, target: Value) -> tuple[Array, Array, Array]:
        """Sigmoid(x) rounded to 0 or 1, the target and the weights.

        Measured from that answer, a confident one's tiny loss and gradient do not cancel.
        """
        weights = np.asarray(1 if self.weights is None else self.weights, input.dtype)
        target = np.asarray(as_array(target), input.dtype).reshape(input.shape)
        answers = (input > 0).astype(input.dtype)
        return answers, target, weights / (input.size if self.sizeAverage else 1)

    def updateOutput(self, input: Array, target: Value) -> float:
        answers, target, weights = self._terms(input, target)
        losses = (answers - target) * input - kernels.LogSigmoid_updateOutput(abs(input))
        return float(total((weights * losses).ravel(), 0))

    def updateGradInput(self, input: Array, target: Value) -> Value:
        answers, target, weights = self._terms(input, target)
        signs = 1 - 2 * answers
        return weights * (answers - target + signs * kernels.Sigmoid_updateOutput(signs * input))


class Hinge(Averaging, fields="margin"):
    """A loss on targets of 1 and -1 that is piecewise linear in one score a sample."""

    def _pieces(self, input: Value, target: Value) -> tuple[Array, Array]:
        """Each term, and its slope in the score."""
        raise NotImplementedError

    def _slopes(self, input: Value, target: Value) -> Array:
        terms, slopes = self._pieces(input, target)
        return np.asarray(slopes / (terms.size if self.sizeAverage else 1), terms.dtype)

    def updateOutput(self, input: Value, target: Value) -> float:
        terms = self._pieces(input, target)[0]
        return float(total(terms.ravel(), 0, mean=self.sizeAverage))


def _signs(target: Value, scores: Array) -> Array:
    signs = np.asarray(as_array(target), scores.dtype)
    if (abs(signs) != 1).any():
        raise ValueError("target holds values other than 1 and -1")
    return signs.reshape(scores.shape if signs.size > 1 else ())


class HingeEmbeddingCriterion(Hinge):
    """x where the target is 1, and max(0, margin - x) where it is -1."""

    def __init__(self, margin: float = 1) -> None:
        self.margin = margin

    def _pieces(self, input: Array, target: Value) -> tuple[Array, Array]:
        same, short = _signs(target, input) > 0, np.maximum(0, float(self.margin) - input)
        return np.where(same, input, short), np.where(same, 1, -np.sign(short))

    def updateGradInput(self, input: Array, target: Value) -> Value:
        return self._slopes(input, target)


class MarginRankingCriterion(Hinge):
    """max(0, margin - t * (a - b)), for [a, b]."""

    def __init__(self, margin: float = 1) -> None:
        self.margin = margin

    def _pieces(self, input: list[Array], target: Value) -> tuple[Array, Array]:
        expect_table(input, 2)
        a, b = alike(input)
        signs = _signs(target, a)
        terms = np.maximum(0, float(self.margin) - signs * (a - b))
        return terms, -signs * np.sign(terms)

    def updateGradInput(self, input: list[Array], target: Value) -> Value:
        slopes = self._slopes(input, target)
        return [slopes, -slopes.reshape(input[1].shape)]


class CosineEmbeddingCriterion(Hinge):
    """1 - cos(a, b) where the target is 1, and max(0, cos(a, b) - margin) where it is -1."""

    def __init__(self, margin: float = 0) -> None:
        self.margin = margin

    def _pieces(self, input: list[Array], target: Value) -> tuple[Array, Array]:
        cosine = CosineDistance().forward(input)
        same, over = _signs(target, cosine) > 0, np.maximum(0, cosine - float(self.margin))
        return np.where(same, 1 - cosine, over), np.where(same, -1, np.sign(over))

    def updateGradInput(self, input: list[Array], target: Value) -> Value:
        cosine = CosineDistance()
        cosine.forward(input)
        return cosine.backward(input, self._slopes(input, target))


class MultiCriterion(Criterion, fields="criterions weights"):
    """The weighted sum of several criteria on one input and target."""

    def __init__(self) -> None:
        self.criterions: list[Criterion] = []
        self.weights: list[float] = []

    def add(self, criterion: Criterion, weight: float = 1) -> Self:
        self.criterions.append(criterion)
        self.weights = [*self.weights, weight]
        return self

    def _deal(self, input: Value, target: Value) -> list[tuple[Value, Value]]:
        return [(input, target)] * len(self.criterions)

    def updateOutput(self, input: Value, target: Value) -> float:
        parts = zip(self.criterions, self.weights, self._deal(input, target), strict=True)
        return sum(float(weight) * criterion.forward(*pair) for criterion, weight, pair in parts)

    def _gradients(self, input: Value, target: Value) -> list[Value]:
        parts = zip(self.criterions, self.weights, self._deal(input, target), strict=True)
        return [_times(criterion.backward(*pair), weight) for criterion, weight, pair in parts]

    def updateGradInput(self, input: Value, target: Value) -> Value:
        return summed(self._gradients(input, target))


def _times(gradient: Value, weight: float) -> Value:
    return each(lambda array: array * float(weight), gradient)


class ParallelCriterion(MultiCriterion, fields="repeatTarget"):
    """Gives each criterion its own item of the input, and of the target unless `repeatTarget`."""

    repeatTarget = False

    def __init__(self, repeatTarget: bool = False) -> None:
        super().__init__()
        self.repeatTarget = repeatTarget

    def _deal(self, input: Value, target: Value) -> list[tuple[Value, Value]]:
        expect_table(input, len(self.criterions))
        targets = [target] * len(input) if self.repeatTarget else target
        expect_table(targets, len(input), "target")
        return list(zip(input, targets, strict=True))

    def updateGradInput(self, input: Value, target: Value) -> Value:
        return self._gradients(input, target)
