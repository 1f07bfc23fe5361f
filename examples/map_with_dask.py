"""Maps a frozen network over an array of images with Dask, a chunk at a time.

Each worker is sent the network as a pickle, and no process ever holds the whole array. With
--scheduler, the same code runs on a cluster of machines that have thnn_cy installed.
"""

import argparse
from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client

from thnn_cy import nn

IMAGE = 3, 32, 32
CLASSES = 10


def network() -> nn.Module:
    """A small classifier with random weights. `thnn_cy.load` gives a trained one."""
    layers = (
        nn.SpatialConvolution(3, 16, 3, 3, 1, 1, 1, 1),
        nn.ReLU(),
        nn.SpatialMaxPooling(2, 2),
        nn.View(16 * 16 * 16).setNumInputDims(3),
        nn.Linear(16 * 16 * 16, CLASSES),
    )
    return nn.Sequential(*layers).freeze()


def forward(images: Any, net: nn.Module) -> Any:
    return net.forward(images)


def map_network(client: Client, net: nn.Module, images: da.Array) -> da.Array:
    """The lazy scores of `images`, which are chunked along their first axis only."""
    on_workers = client.scatter(net, broadcast=True)  # once, rather than with every task
    return da.map_blocks(
        forward,
        images,
        on_workers,
        drop_axis=(2, 3),
        chunks=(images.chunks[0], CLASSES),
        meta=np.empty((0, 0), images.dtype),
    )


def connect(scheduler: str | None) -> Client:
    if scheduler:
        return Client(scheduler)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # its health checks
    return Client(n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **local)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="default: two local processes")
    options = parser.parse_args()
    if options.images < 1:
        parser.error("--images must be at least 1")

    net = network()
    # These stand in for images on disk, such as da.from_zarr(path).
    images = da.random.default_rng(0).random(
        (options.images, *IMAGE), np.float32, chunks=(500, *IMAGE)
    )
    with connect(options.scheduler) as client:
        scores = map_network(client, net, images)
        labels = scores.argmax(axis=1).compute()
        same = np.array_equal(scores.blocks[-1].compute(), net.forward(images.blocks[-1].compute()))
        workers = len(client.nthreads())
    print(f"Labelled {len(labels)} images ({images.nbytes / 1e6:.0f} MB) on {workers} workers.")
    print(f"The last chunk's scores {'equal' if same else 'differ from'} this process's.")


if __name__ == "__main__":
    main()
