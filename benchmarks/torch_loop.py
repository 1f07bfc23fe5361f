"""Times thnn_cy.torch and PyTorch's operators in training steps, and prints each row as JSON.

Each step scales the input, runs the operator, applies ReLU and a loss, goes backward and updates
the parameters. Everything but the operator is PyTorch's.
"""

import json
import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import thnn_cy
import thnn_cy.torch as ours
from thnn_cy._workloads.case import Case, jobs
from thnn_cy._workloads.convolution import convolution, local
from thnn_cy._workloads.pooling import max_pooling
from thnn_cy._workloads.sampler import flow, sampler
from thnn_cy._workloads.table import Record
from thnn_cy._workloads.timing import race, timer

from .compare import OURS, difference
from .peers.pytorch import laid_out
from .process import keep_freed_memory

Operator = Callable[..., Tensor]
WARM_UP, ROUNDS, STEPS = 1, 2, 3


def local_by_views(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    patches = x.unfold(2, weight.shape[4], 1).unfold(3, weight.shape[5], 1)
    return torch.einsum("nihwyx,hwoiyx->nohw", patches, weight) + bias


def local_by_columns(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    patches = F.unfold(x, weight.shape[4:]).permute(2, 1, 0).contiguous()
    products = weight.flatten(3).flatten(0, 1) @ patches
    return products.permute(2, 1, 0).unflatten(2, weight.shape[:2]) + bias


def functional(name: str, **options: object) -> tuple[Operator, list[tuple[Operator, bool]]]:
    """Our function, and PyTorch's with and without channels-last tensors."""
    theirs = partial(getattr(F, name), **options)
    return partial(getattr(ours, name), **options), [(theirs, False), (theirs, True)]


CASES: list[tuple[Case, Operator, list[tuple[Operator, bool]]]] = [
    (convolution((16, 64, 56, 56), 64, 3, pad=1), *functional("conv2d", padding=1)),
    (convolution((8, 32, 16, 16), 32, 3, pad=1), *functional("conv2d", padding=1)),
    (
        local((32, 16, 25, 25), 16, 5),
        partial(torch.ops.thnn_cy.local, stride=(1, 1), padding=(0, 0), padding_end=(0, 0)),
        [(local_by_views, False), (local_by_columns, False)],
    ),
    (max_pooling((2, 64, 16, 56, 56), 2, stride=2), *functional("max_pool3d", kernel_size=2)),
    (sampler((4, 64, 96, 128), flow), *functional("grid_sample", align_corners=True)),
]


class Loop:
    def __init__(self, values: Any, operator: Operator, channels_last: bool = False) -> None:
        def tensor(name: str) -> Tensor:
            value = torch.tensor(values[name])
            return laid_out(value, channels_last and name in ("input", "weight"))

        names = [name for name in ("weight", "bias", "grid") if name in values]
        self.operator, self.input = operator, tensor("input")
        self.parameters = [tensor(name).requires_grad_() for name in names]
        self.gain = torch.ones((), requires_grad=True)
        self.optimizer = torch.optim.SGD([self.gain, *self.parameters], lr=0.0)
        self.results: list[Tensor] = []

    def step(self) -> tuple[float, float]:
        """Seconds in the operator's two passes, and in all. The graph is cut to tell them apart."""
        start = perf_counter()
        self.optimizer.zero_grad()
        scaled = self.input * self.gain
        input = scaled.detach().requires_grad_()
        inside = -perf_counter()
        output = self.operator(input, *self.parameters)
        inside += perf_counter()
        cut = output.detach().requires_grad_()
        cut.relu().square().mean().backward()
        inside -= perf_counter()
        grads = torch.autograd.grad(output, [input, *self.parameters], cut.grad)
        inside += perf_counter()
        scaled.backward(grads[0])
        for parameter, grad in zip(self.parameters, grads[1:], strict=True):
            parameter.grad = grad
        self.optimizer.step()
        self.results = [output.detach(), *grads]
        return inside, perf_counter() - start


def measure(case: Case, operator: Operator, peers: list[tuple[Operator, bool]]) -> Record:
    passes = list(jobs(case))
    loops = [Loop(passes[0].values, *each) for each in [(operator, False), *peers]]
    turns: dict[Loop, list[list[float]]] = {loop: [] for loop in loops}
    for loop in loops * ROUNDS:
        steps = [loop.step() for _ in range(WARM_UP + STEPS)][WARM_UP:]
        turns[loop].append([statistics.median(times) for times in zip(*steps, strict=True)])
    mine, *theirs = ([min(times) for times in zip(*turns[loop], strict=True)] for loop in loops)
    inside, step = map(min, zip(*theirs, strict=True))
    alone = race({job.pass_: timer(job.call) for job in passes}, ROUNDS, turn=0.02)
    error = difference(*([each.numpy() for each in loop.results] for loop in loops[:2]))
    return {
        "operator": case.operator,
        "case": case.label,
        "on arrays": sum(alone.values()),
        OURS: mine[0],
        "PyTorch": theirs[0][0],
        "at its best": inside,
        "ratio": inside / mine[0],
        "step ratio": step / mine[1],
        "error": error,
        "correct": error <= 1e-3,
    }


def main(threads: int) -> None:
    keep_freed_memory()
    torch.set_num_threads(threads)
    thnn_cy.set_num_threads(threads)
    for case in CASES:
        print(json.dumps(measure(*case)), flush=True)
