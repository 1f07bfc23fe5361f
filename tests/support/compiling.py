"""Compares the back end of torch.compile with eager PyTorch, and counts what it compiles."""

from types import SimpleNamespace

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from thnn_cy.graph.program import Program
from thnn_cy.torch._compile import backend, partition


def count_programs(monkeypatch):
    """How many were compiled and run, and the latest with its graph. Dynamo starts afresh.

    However small a segment is, it is compiled.
    """
    seen = SimpleNamespace(compiled=0, run=0)
    create, run = Program.__init__, Program.run_on

    def counted_create(program, graph):
        seen.compiled, seen.latest, seen.graph = seen.compiled + 1, program, graph
        create(program, graph)

    def counted_run(*arguments):
        seen.run += 1
        run(*arguments)

    monkeypatch.setattr(Program, "__init__", counted_create)
    monkeypatch.setattr(Program, "run_on", counted_run)
    monkeypatch.setattr(partition, "SEGMENT_OVERHEAD", 0)
    torch._dynamo.reset()
    torch.manual_seed(0)
    return seen


def block(planes=3):
    net = nn.Sequential(nn.Conv2d(planes, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True))
    net.extend([nn.Conv2d(16, 16, 3), nn.Flatten(), nn.Linear(16 * 6 * 7, 32)])
    net[1].running_mean.normal_()
    return net.eval()


def images(*shape):
    return torch.randn(shape or (2, 3, 8, 9))


def compiled(function, **options):
    return torch.compile(function, backend=backend, **options)


def assert_same(got, wanted):
    """In dtype, shape and strides, and in value up to rounding."""
    tolerances = {}
    if isinstance(wanted, torch.Tensor) and wanted.numel():
        assert got.stride() == wanted.stride()
        if wanted.dtype in (torch.float32, torch.float64):
            largest = wanted.detach().nan_to_num(0, 0, 0).abs().max().item()
            relative = 2e-5 if wanted.dtype == torch.float32 else 1e-11
            tolerances = {"rtol": 0, "atol": relative * max(largest, 1)}
    torch.testing.assert_close(got, wanted, equal_nan=True, **tolerances)


def sharing(tensors):
    """For each pair, whether they share memory, and whether they are one."""
    addresses = [x.untyped_storage().data_ptr() for x in tensors]
    pairs = list(zip(tensors, addresses, strict=True))
    return [(a == b, x is y) for x, a in pairs for y, b in pairs]


def agree(function, *inputs, run=None, mode=torch.no_grad):
    """Compares the results, and the inputs afterwards. Returns the compiled function's tensors."""
    sides = []
    for each in function, compiled(function) if run is None else run:
        torch.manual_seed(1)
        own = tree_map_only(torch.Tensor, torch.clone, inputs)
        with mode():
            sides.append(tree_leaves([each(*own), own]))
    for wanted, got in zip(*sides, strict=True):
        assert_same(got, wanted)
    wanted, got = ([x for x in side if isinstance(x, torch.Tensor)] for side in sides)
    assert sharing(got) == sharing(wanted)
    return got[: len(got) - sum(isinstance(x, torch.Tensor) for x in inputs)]
