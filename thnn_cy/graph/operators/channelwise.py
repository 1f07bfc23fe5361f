"""What the reductions and the norms share: the steps of the channelwise engine."""

from typing import Any

import numpy as np

from ..merging import merge_across
from ..native import engine, is_real
from ..schedule import Scheduler
from ..values import Value
from ..views import Array, Fit, View


def widened(x: Array) -> Array:
    """A definition adds floats in float64, so that a long sum does not drift."""
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def run_channelwise(
    scheduler: Scheduler, kept: str, views: list[View], *arguments: Any, **options: Any
) -> bool:
    """Adds the step of the engine's class of that name."""
    plan = getattr(engine("channelwise", views[0].dtype), kept)
    scheduler.run(plan(*(view.stand_in() for view in views), *arguments, **options), *views)
    return True


def run_across(
    scheduler: Scheduler, node: Value, axes: tuple[int, ...], kept: str, *arguments: Any
) -> bool:
    """Schedules an operator of the engine that works across the channels, along these axes."""
    (x,) = node.inputs
    if not is_real(x.dtype) or not x.size:
        return False
    merge = merge_across(scheduler.view(x), axes)
    fit = Fit.IMAGES if is_real(node.dtype) else Fit.DENSE
    views = [merge.read(scheduler, x), merge.write(scheduler, node, fit)]
    return run_channelwise(scheduler, kept, views, *arguments)
