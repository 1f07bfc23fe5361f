"""PyTorch's losses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from . import Passes, Values, aten, plain, seen_as

MEAN = 1
ONE = torch.ones(())


def loss(name: str, *more: Any) -> Callable[[Values], Passes]:
    """For aten's pairs of name(input, target, ...) and name_backward(grad, input, target, ...)."""

    def passes(a: Values) -> Passes:
        given = a["input"], a["target"], *more
        return {
            "forward": plain(getattr(torch._C._nn, name), *given),
            "input": plain(getattr(aten, f"{name}_backward").default, ONE, *given),
        }

    return passes


def through_autograd(function: Callable[..., Any], a: Values) -> Passes:
    """For the losses that have no backward kernel. The graph is built beforehand."""
    others = a["target"], MEAN
    leaf = a["input"].detach().requires_grad_()
    with torch.enable_grad():
        result = function(leaf, *others)
    return {
        "forward": plain(function, a["input"], *others),
        "input": plain(partial(torch.autograd.grad, retain_graph=True), result, leaf, ONE),
    }


def margin(x: Any, target: Any, reduction: int) -> Any:
    return torch.margin_ranking_loss(x, torch.zeros((1,) * x.ndim), target, 1.0, reduction)


def l1_cost(a: Values) -> Passes:
    """vector_norm drifts by parts in a thousand on the large input, so it is no reference."""
    x = a["input"]
    return {"forward": plain(lambda: x.abs().sum()), "input": plain(torch.sign, x)}


def likelihood(name: str, a: Values) -> Passes:
    given = a["input"], a["target"], None, MEAN, -100
    forward, backward = (getattr(aten, f"{name}_{way}").default for way in ("forward", "backward"))
    return {
        "forward": plain(forward, *given),
        "input": plain(backward, ONE, *given, forward(*given)[1]),
    }


def multi_label_margin(a: Values) -> Passes:
    given = a["input"], a["target"], MEAN
    forward = aten.multilabel_margin_loss_forward.default
    backward = aten.multilabel_margin_loss_backward.default
    return {
        "forward": seen_as(lambda results: results[0], forward, *given),
        "input": plain(backward, ONE, *given, forward(*given)[1]),
    }


OPERATORS = {
    "AbsCriterion": partial(through_autograd, torch._C._nn.l1_loss),
    "BCECriterion": loss("binary_cross_entropy", None, MEAN),
    "ClassNLLCriterion": partial(likelihood, "nll_loss"),
    "DistKLDivCriterion": partial(through_autograd, torch.kl_div),
    "L1Cost": l1_cost,
    "MarginCriterion": partial(through_autograd, margin),
    "MSECriterion": loss("mse_loss", MEAN),
    "MultiLabelMarginCriterion": multi_label_margin,
    "MultiMarginCriterion": loss("multi_margin_loss", 1, 1, None, MEAN),
    "SmoothL1Criterion": loss("smooth_l1_loss", MEAN, 1.0),
    "SoftMarginCriterion": loss("soft_margin_loss", MEAN),
    "SpatialClassNLLCriterion": partial(likelihood, "nll_loss2d"),
}
