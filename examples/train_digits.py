"""Trains a small network on scikit-learn's 8x8 digits, and saves it as a Torch7 file.

python examples/train_digits.py [FOLDER]
"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import thnn_cy
from thnn_cy import nn

EPOCHS, BATCH, RATE, MOMENTUM = 20, 32, 0.05, 0.9


def build() -> nn.Module:
    return nn.Sequential(
        nn.SpatialConvolution(1, 32, 3, 3, 1, 1, 1, 1),
        nn.SpatialBatchNormalization(32),
        nn.ReLU(True),
        nn.SpatialMaxPooling(2, 2),
        nn.SpatialConvolutionLocal(32, 32, 4, 4, 3, 3),
        nn.ReLU(True),
        nn.View(-1).setNumInputDims(3),
        nn.Dropout(0.2),
        nn.Linear(32 * 2 * 2, 10),
        nn.LogSoftMax(),
    )


def main(folder: Path) -> None:
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    rng = np.random.default_rng(0)
    held_out, seen = np.split(rng.permutation(len(images)), [len(images) // 4])

    nn.manualSeed(0)
    net, criterion = build(), nn.ClassNLLCriterion()
    weights, gradients = net.getParameters()
    velocity = np.zeros_like(weights)
    start = time.perf_counter()
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(seen), len(seen) // BATCH):
            x, target = images[batch], labels[batch]
            gradients.fill(0)
            net.backward(x, criterion.backward(net.forward(x), target), gradInput=False)
            velocity = MOMENTUM * velocity + gradients
            weights -= RATE * (1 - epoch / EPOCHS) * velocity
    seconds = time.perf_counter() - start

    accuracy = np.mean(net.evaluate().forward(images[held_out]).argmax(1) == labels[held_out])
    print(f"{accuracy:.1%} of {len(held_out)} held-out digits, after {seconds:.1f} s of training")

    folder.mkdir(parents=True, exist_ok=True)
    model, sample = folder / "digits.t7", folder / "digit.npy"
    thnn_cy.save(net, model)
    np.save(sample, images[held_out[:1]])
    print(f"This should find class {labels[held_out[0]]}:\n  thnn-cy run {model} {sample}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build"))
