"""ONNX Runtime, with all its graph optimisations."""

from functools import partial

from ...suites.model import Model
from ..onnxruntime import session_of
from . import Call


def load(model: Model, threads: int) -> Call:
    return partial(session_of(str(model.path), threads).run, model.outputs)


def pinned(model: Model, threads: int) -> Call:
    """Known shapes let it fold their arithmetic and fuse more."""
    return load(model._replace(path=model.pinned), threads)
