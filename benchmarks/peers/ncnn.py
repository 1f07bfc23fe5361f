"""ncnn's convolution in float32, image by image, from and to its packed layout."""

import tempfile
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from . import Array, Contender, Values

PLAIN, PACKED = 0, 1
# These outlive every network and matrix that holds their memory.
BLOBS, WORKSPACE = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()


def shape_hint(*blobs: tuple[int, ...]) -> str:
    """Lets ncnn choose its algorithm when it packs the weights.

    Each of a layer's results has a number of axes, a width, a height and a number of planes.
    """
    numbers = [number for blob in blobs for number in blob]
    return f"-23330={','.join(map(str, [len(numbers), *numbers]))}"


def loaded(layers: Path, weights: Path, threads: int) -> Any:
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.blob_allocator, net.opt.workspace_allocator = BLOBS, WORKSPACE
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.use_vulkan_compute = False
    if net.load_param(str(layers)) or net.load_model(str(weights)):
        raise RuntimeError("ncnn refused the network")
    return net


def network(a: Values, threads: int) -> Any:
    """A 1x1 pooling, which leaves an image in the layout that ncnn likes, then the convolution."""
    weight = a["weight"]
    numbered = {0: len(weight), 1: a["kW"], 11: a["kH"], 3: a["dW"], 13: a["dH"]}
    numbered |= {4: a["padW"], 14: a["padH"], 5: 1, 6: weight.size}
    sizes = " ".join(f"{number}={value}" for number, value in numbered.items())
    before, after = (shape_hint((3, *a[name].shape[:0:-1])) for name in ("input", "gradOutput"))
    lines = [
        "7767517",
        "3 3",
        f"Input image 0 1 image {before}",
        f"Pooling input 1 1 image input {before} 0=0 1=1",
        f"Convolution output 1 1 input output {after} {sizes}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        layers, weights = Path(folder, "layers"), Path(folder, "weights")
        layers.write_text("\n".join(lines))
        # A zero word marks the weights as float32.
        weights.write_bytes(bytes(4) + weight.tobytes() + a["bias"].tobytes())
        return loaded(layers, weights, threads)


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    net = network(a, threads)

    def run(source: str, matrix: Any, target: str, layout: int) -> Any:
        extractor, result = net.create_extractor(), ncnn.Mat()
        extractor.input(source, matrix)
        extractor.extract(target, result, layout)  # The form that returns its result copies it.
        return result

    def results(outputs: list[Any]) -> list[Array]:
        return [np.stack([np.array(run("output", y, "output", PLAIN)) for y in outputs])]

    images = [run("image", ncnn.Mat(x).clone(), "input", PACKED) for x in a["input"]]
    return {"ncnn": Contender(lambda: [run("input", x, "output", PACKED) for x in images], results)}
