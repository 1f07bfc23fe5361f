"""The saved networks, and the answers that Lua Torch7 recorded for them."""

import numpy as np
from numpy.testing import assert_allclose

import thnn_cy
from support.t7_records import FILES

NAMES = sorted(path.stem for path in FILES.glob("*.npz") if not path.stem.startswith("tensors"))
TRAINED = [
    "lenet",
    "resnet",
    "inception",
    "deepface",
    "segnet",
    "temporal",
    "volumetric",
    "shared_siamese",
]


def recorded(name, key):
    with np.load(FILES / f"{name}.npz") as file:
        if key in file:
            return file[key]
        return [file[f"{key}_{i}"] for i in range(1, 10) if f"{key}_{i}" in file]


def input_of(name):
    if name == "thnets_model":
        return recorded(name, "image")
    return recorded(name, "input") - 1 if name.startswith("temporal") else recorded(name, "input")


def assert_matches(actual, expected, share=None):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, share)
    else:
        limit = (share or (1e-5 if expected.dtype == np.float32 else 1e-12)) * abs(expected).max()
        assert_allclose(actual, expected, rtol=0, atol=limit, strict=True)


def load(name):
    return thnn_cy.load(FILES / (name if name == "thnets_model" else f"{name}.t7"))
