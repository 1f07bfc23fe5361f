"""MNN without its approximation of GELU, which is faster but can spoil an answer."""

from ...suites.model import Model
from . import Call, mnn


def apart(model: Model) -> Model:
    return model._replace(folder=model.folder / "exact")


def convert(model: Model) -> None:
    apart(model).folder.mkdir(exist_ok=True)
    mnn.convert(apart(model), "--useGeluApproximation", 0)


def load(model: Model, threads: int) -> Call:
    return mnn.module(apart(model), threads)
