"""Shows a value of any rank to an engine, as the batch of images that it takes."""

import math
from collections.abc import Collection
from typing import NamedTuple

from .schedule import Scheduler
from .values import Value
from .views import Fit, Order, View, channels_last, planar


def order_of(view: View) -> Order:
    """Where the strides leave it open, as in an image of one pixel, this prefers channels-last."""
    last = channels_last(len(view.shape))
    return (
        last if len(last) > 2 and view.shape[1] > 1 and view.fits(last, Fit.IMAGES) else view.order
    )


class AxisMerge(NamedTuple):
    """The axes that merge into the batch, into the channels and into each spatial axis.

    Those that merge are listed as they lie in memory.
    """

    axes: tuple[Order, ...]
    last: bool  # Whether the images are channels-last.

    @property
    def image_order(self) -> Order:
        return (channels_last if self.last else planar)(len(self.axes))

    @property
    def order(self) -> Order:
        return sum((self.axes[i] for i in self.image_order), ())

    def of(self, view: View) -> View | None:
        """None if no Layout describes the view."""
        shape = tuple(math.prod(view.shape[axis] for axis in merged) for merged in self.axes)
        images = view.transposed(sum(self.axes, ())).reshaped(shape)
        return images if images and images.fits(self.image_order, Fit.IMAGES) else None

    def read(self, scheduler: Scheduler, value: Value, fit: Fit = Fit.IMAGES) -> View:
        images = self.of(scheduler.view(value)) if fit is Fit.IMAGES else None
        images = images or self.of(scheduler.read(value, self.order))
        assert images
        return images

    def write(self, scheduler: Scheduler, node: Value, fit: Fit = Fit.IMAGES) -> View:
        """A place in a concatenation that cannot be merged is given up for one without gaps."""
        images = self.of(scheduler.write(node, self.order, fit))
        images = images or self.of(scheduler.write(node, self.order))
        assert images
        return images


def merge_across(view: View, axes: Collection[int]) -> AxisMerge:
    """These axes become the channels. The value stays in place if they are neighbours in memory."""
    order = order_of(view)
    across = tuple(axis for axis in order if axis in axes)
    others = tuple(axis for axis in order if axis not in axes)
    long = [axis for axis in order if view.shape[axis] > 1]
    places = [place for place, axis in enumerate(long) if axis in axes]
    if not places or places[-1] == len(long) - 1:
        return AxisMerge((others[:1], across, others[1:]), last=True)
    inner = others.index(long[places[-1] + 1])
    return AxisMerge((others[:inner], across, others[inner:]), last=False)


def keep_axes(view: View) -> AxisMerge:
    """Leaves every axis as it is."""
    ndim = len(view.shape)
    return AxisMerge(tuple((axis,) for axis in range(ndim)), last=order_of(view) != planar(ndim))
