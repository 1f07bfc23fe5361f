"""Batch normalisation: its calls and its plain definition."""

import numpy as np

import thnn_cy
from support.checks import guarded, unwritten


def by_channel(values, x):
    return np.asarray(values, np.longdouble).reshape(-1, *[1] * (x.ndim - 2))


def channel_sums(x):
    return np.moveaxis(x, 1, 0).reshape(x.shape[1], -1).sum(1, np.longdouble)


def forward(x, **given):
    """Returns output, save_mean, save_std, running_mean and running_var."""
    ones = np.ones(x.shape[1], x.dtype)
    given = {"running_mean": 0 * ones, "running_var": ones} | given
    results = thnn_cy.BatchNormalization_updateOutput(x, unwritten(x.shape, x.dtype), **given)
    return *results, given["running_mean"], given["running_var"]


def backward(x, g, mean, inverse, **given):
    """Returns gradInput, gradWeight and gradBias."""
    sums = guarded(np.zeros_like(mean)), guarded(np.zeros_like(mean))
    saved = {"running_mean": mean, "running_var": inverse**-2.0}
    if given.get("train", True):
        saved |= {"save_mean": mean, "save_std": inverse}
    result = unwritten(x.shape, x.dtype)
    return thnn_cy.BatchNormalization_backward(x, g, result, *sums, **saved, **given), *sums
