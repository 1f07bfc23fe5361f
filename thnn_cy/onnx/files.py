"""Reads a model's file and its tensors, with the `onnx` package."""

import math
import os
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ..graph.values import allow_constant
from ..graph.views import Array
from .errors import FormatError, UnsupportedError
from .operators.common import DTYPES

MOST_NESTING = 24  # Of branches and local functions inside one another.
TOO_DEEP = f"its branches and functions nest past the limit of {MOST_NESTING} levels"
# The location of a tensor that is read from the model's open file. Its path might meanwhile lead to
# a newer model. No file can have this name.
OWN_FILE = "\0"
LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = (
    "is a Git LFS pointer, which stands in for the real file: fetch that with `git lfs pull`"
)


def parsed(contents: Any) -> Any:
    """The ModelProto that some bytes hold. One that is already parsed is only checked."""
    model = contents
    if not isinstance(contents, onnx.ModelProto):
        if not isinstance(contents, bytes | bytearray | memoryview):
            kind = type(contents).__name__
            raise TypeError(f"expected a path, bytes or an onnx.ModelProto, not {kind}")
        if contents[: len(LFS_POINTER)] == LFS_POINTER:
            raise FormatError(f"it {LFS_ADVICE}")
        try:
            model = onnx.ModelProto.FromString(bytes(contents))
        except DecodeError as error:
            if re.search("depth|nest", str(error), re.IGNORECASE):
                raise FormatError(TOO_DEEP) from None
            raise FormatError("it is cut off or corrupt, or is not an ONNX model") from None
    for field, present in (("graph", model.HasField("graph")), ("opset", model.opset_import)):
        if not present:
            raise FormatError(f"it has no {field}, so it is cut off or is not an ONNX model")
    return model


def dtype_of(number: int) -> np.dtype[Any]:
    if number in DTYPES:
        return DTYPES[number]
    known = number in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(number).lower() if known else f"type {number}"
    raise UnsupportedError(f"{name} tensors")


def array_of(tensor: Any, origin: BinaryIO | None) -> Array:
    """A TensorProto's elements. `origin` is the model's open file, if it came from one."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    stored = dtype.newbyteorder("<")
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a length is negative")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = external(tensor, origin, math.prod(shape) * dtype.itemsize).view(stored)
        elif tensor.HasField("raw_data"):
            array = np.frombuffer(tensor.raw_data, stored)
        else:
            array = onnx.numpy_helper.to_array(tensor)
        if dtype.kind == "b":
            array = array.view(np.uint8) != 0
        return np.require(array.reshape(shape), dtype, "A")
    except FormatError:
        raise
    except ValueError as error:
        raise FormatError(
            f"the tensor {tensor.name!r} of shape {shape} is corrupt: {error}"
        ) from None


def sparse_array_of(tensor: Any, origin: BinaryIO | None) -> Array:
    values, indices = array_of(tensor.values, origin), array_of(tensor.indices, origin)
    shape = tuple(tensor.dims)
    try:
        allow_constant(shape, values.dtype)
        array = np.zeros(shape, values.dtype)
        if indices.ndim == 2:
            array[tuple(indices.T)] = values
        else:
            array.reshape(-1)[indices] = values
    except (ValueError, IndexError) as error:
        raise FormatError(f"the sparse tensor {tensor.values.name!r} is corrupt: {error}") from None
    return array


def external(tensor: Any, origin: BinaryIO | None, size: int) -> Array:
    """The bytes of a tensor that lies in a file of its own, or that was skimmed over."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = os.fsdecode(entries.get("location", ""))
    about = f"the file {location!r}, which holds the tensor {tensor.name!r},"
    if origin is None:
        raise FormatError(f"{about} can only be found if the model is loaded by its path")
    offset = int(entries.get("offset", 0))
    if offset < 0 or int(entries.get("length", size)) != size:
        raise ValueError(f"its place in the file does not fit its size of {size} bytes")
    if location == OWN_FILE:
        return bytes_at(origin, offset, size, "it")
    beside = Path(origin.name).parent
    path = Path(os.path.realpath(beside / location))
    # A download cache links both the model and its weights to files in one other folder.
    if not path.is_relative_to(beside.resolve()) and (
        ".." in Path(location).parts
        or Path(location).is_absolute()
        or path.parent != Path(origin.name).resolve().parent
    ):
        raise FormatError(f"{about} lies outside the model's folder")
    if not os.path.isfile(path):
        raise FormatError(f"{about} is missing from the model's folder")
    with open(path, "rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise FormatError(f"{about} {LFS_ADVICE}")
        return bytes_at(file, offset, size, about)


def bytes_at(file: BinaryIO, offset: int, size: int, about: str) -> Array:
    if offset + size > os.fstat(file.fileno()).st_size:
        raise FormatError(f"{about} is cut off")
    file.seek(offset)
    return np.fromfile(file, np.uint8, size)
