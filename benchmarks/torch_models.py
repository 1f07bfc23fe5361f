"""The process of one contestant of the mode pytorch: it runs models in one of the WAYS.

It keeps the allocator's default settings, as an unmodified program does.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .peers import Array
from .peers.serving import serve
from .suites.catalogue import ARCHITECTURES
from .suites.export import BUILDERS, randomize

TRAINING_BATCH = {3: 4, 4: 2}  # by the rank of a sample
MOST_GRADIENTS = 1 << 20  # About so many of their elements are sent to be checked.


def with_switch(net: Any) -> Any:
    import thnn_cy.torch

    thnn_cy.torch.enable()
    return net


def with_back_end(net: Any) -> Any:
    from thnn_cy.torch._compile import backend  # Only an installed package has the entry point.

    return torch.compile(net, backend=backend)


# A name that ends in "channels-last" is the same way with the model and its input in that layout.
WAYS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda net: net,
    "switch": with_switch,
    "back end": with_back_end,
    "Inductor": lambda net: torch.compile(net, options={"freezing": True}),
}


class Server:
    def __init__(self, way: str, threads: int) -> None:
        self.prepare = WAYS[way.removesuffix(" channels-last")]
        self.last = way.endswith("channels-last")
        # With one thread, time on the CPU does not count what other programs take.
        self.clock = time.process_time if threads == 1 else time.perf_counter
        torch.set_num_threads(threads)
        warnings.simplefilter("ignore")

    def load(self, name: str, trains: bool) -> list[Array]:
        """Returns the first step's output, and in training some of its gradients' elements."""
        torch.compiler.reset()
        torch.manual_seed(0)
        net, sample = BUILDERS[name]().eval(), ARCHITECTURES[name].sample
        self.x = torch.rand(TRAINING_BATCH[len(sample)] if trains else 1, *sample) * 2 - 1
        with torch.no_grad():
            randomize(net, self.x[:1])
        if self.last:
            layout = torch.channels_last if len(sample) == 3 else torch.channels_last_3d
            net, self.x = net.to(memory_format=layout), self.x.to(memory_format=layout)
        self.net = self.prepare(net.train(trains))
        self.optimizer = torch.optim.SGD(net.parameters(), lr=1e-6) if trains else None
        results = [self.step().detach()]
        if trains:
            grads = torch.cat([p.grad.flatten() for p in net.parameters() if p.grad is not None])
            results.append(grads[:: len(grads) // MOST_GRADIENTS + 1])
        return [result.contiguous().numpy() for result in results]

    def step(self) -> Tensor:
        with torch.set_grad_enabled(self.optimizer is not None):
            output = self.net(self.x)
        if self.optimizer:
            self.optimizer.zero_grad()
            output.square().mean().backward()
            self.optimizer.step()
        return output

    def time(self, seconds: float) -> float:
        """The median of the steps that start within so many seconds."""
        times: list[float] = []
        while sum(times) < seconds:
            start = self.clock()
            self.step()
            times.append(self.clock() - start)
        return statistics.median(times)


if __name__ == "__main__":
    serve(Server)
