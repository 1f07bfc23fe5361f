"""PyTorch's batch normalization, embeddings and sparse products."""

from typing import Any

import torch

from . import Passes, Values, aten, plain, seen_as

EPS = 1e-5


def normalization(a: Values) -> Passes:
    x, weight, train = a["input"], a["weight"], a["train"]
    running = a["running_mean"].clone(), a["running_var"].clone()
    given = x, weight, a["bias"], *running, train, 0.1, EPS
    if not train:
        return {"forward": seen_as(lambda results: results[0], torch.native_batch_norm, *given)}
    backward = aten.native_batch_norm_backward.default, a["gradOutput"], x, weight, *running
    return {
        "forward": plain(torch.native_batch_norm, *given),
        "input": plain(*backward, a["save_mean"], a["save_std"], True, EPS, [True] * 3),
    }


def lookup(a: Values) -> Passes:
    if "idx" in a:
        weight = a["weight"].clone()
        return {"forward": plain(torch.embedding_renorm_, weight, a["idx"], a["maxNorm"], 2.0)}
    # embedding_dense_backward would also clear a whole new table.
    gradient = torch.zeros_like(a["weight"])
    return {"parameters": plain(gradient.index_add_, 0, a["input"], a["gradOutput"])}


def index_linear(a: Values) -> Passes:
    bags = a["weight"], a["keys"], a["cumSumSizes"] - a["sizes"], False, 0, False, a["values"]
    bias = a["bias"]
    return {"forward": plain(lambda: torch.embedding_bag(*bags)[0].add_(bias))}


def sparse_linear(a: Values) -> Passes:
    """The entries become a sparse tensor beforehand."""
    entries, weight, g = a["input"], a["weight"], a["gradOutput"]
    shape = len(g), weight.shape[1]
    x = torch.sparse_coo_tensor(
        entries[:, :2].T.long(), entries[:, 2], shape, check_invariants=True
    )
    x, transposed = x.coalesce(), x.t().coalesce()
    grad_weight, grad_bias = torch.zeros_like(weight), torch.zeros_like(a["bias"])

    def parameters() -> Any:
        return grad_weight.T.addmm_(transposed, g).T, grad_bias.add_(g.sum(0))

    return {
        "forward": plain(torch.addmm, a["bias"], x, weight.T),
        "parameters": plain(parameters),
    }


OPERATORS = {
    "BatchNormalization": normalization,
    "IndexLinear": index_linear,
    "LookupTable": lookup,
    "SparseLinear": sparse_linear,
}
