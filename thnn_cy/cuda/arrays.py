"""Checks a call's GPU arrays, and gives the kernels contiguous ones."""

from collections.abc import Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

import numpy as np

from thnn_cy._core import bridge

Array = Any  # a cupy.ndarray

REALS, INDICES, OUTPUTS = ("in", "out"), ("index", "out_index"), ("out", "out_index")
DTYPES = [np.dtype(name) for name in ("float16", "float32", "float64")]
WORD = np.zeros(1, np.int64)


class Function(Protocol):
    """A row of the signature table."""

    name: str
    parameters: tuple[tuple[str, str, bool], ...]


class Footprint(np.ndarray[Any, Any]):
    """A GPU array's addresses, for the bridge's checks. The host must never read its elements."""

    __repr__ = __str__ = object.__repr__


def footprint(array: Array) -> Footprint:
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    # NumPy refuses the null address that an empty array may have.
    interface = layout | {"data": (array.data.ptr or WORD.ctypes.data, True), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(Footprint)


def shape_only(array: Array) -> np.ndarray[Any, Any]:
    """Stands in for an array where the CPU's code checks shapes. Its address suits any dtype."""
    return np.ndarray(array.shape, np.uint8, WORD, strides=(0,) * array.ndim)


class Call:
    """One call's arguments by name. `arrays` has the caller's own memory, as CuPy arrays."""

    def __init__(self, cupy: ModuleType, function: Function, values: Sequence[Any]) -> None:
        self.cupy, self.function = cupy, function
        self.kinds = {name: kind for name, kind, _ in function.parameters}
        self.values = dict(zip(self.kinds, values, strict=True))
        self.arrays = {
            name: self.view(name, value)
            for (name, kind), value in zip(self.kinds.items(), values, strict=True)
            if kind in REALS + INDICES and not (value is None and kind in OUTPUTS)
        }
        self.outputs = [name for name, kind in self.kinds.items() if kind in OUTPUTS]
        self.device, self.dtype = self.common_device(), self.common_dtype()

    def about(self, name: str) -> str:
        return f"{self.function.name}: {name}"

    def view(self, name: str, value: Any) -> Array:
        if value is None or value is bridge.REQUIRED:
            raise TypeError(f"{self.about(name)} is required")
        if not isinstance(value, self.cupy.ndarray):
            if not bridge.on_gpu(value):
                raise ValueError(
                    f"{self.about(name)} is not on a GPU but another array is, "
                    "expected all on one device"
                )
            # PyTorch exports such a view without its sign.
            if hasattr(value, "is_neg") and value.is_neg():
                raise TypeError(
                    f"{self.about(name)} is a lazily negated view, so call resolve_neg() on it"
                )
            try:  # This has the producer order its pending work before CuPy's current stream.
                value = self.cupy.from_dlpack(value)
            except (BufferError, NotImplementedError, TypeError) as error:
                raise TypeError(
                    f"{self.about(name)} cannot be shared by DLPack: {error}"
                ) from error
        if any(step % value.itemsize for step in (value.data.ptr, *value.strides)):
            raise ValueError(
                f"{self.about(name)} is unaligned, expected elements at multiples of "
                f"{value.itemsize} bytes"
            )
        return value

    def common_device(self) -> Any:
        ids = {name: array.device.id for name, array in self.arrays.items()}
        if len(set(ids.values())) > 1:
            found = ", ".join(f"{name} is on GPU {number}" for name, number in ids.items())
            raise ValueError(f"{self.function.name}: {found}; expected all on one device")
        return self.cupy.cuda.Device(ids["input"])

    def common_dtype(self) -> np.dtype[Any]:
        dtypes = {name: a.dtype for name, a in self.arrays.items() if self.kinds[name] in REALS}
        dtype: np.dtype[Any] = dtypes["input"]
        if dtype not in DTYPES or len(set(dtypes.values())) > 1:
            found = ", ".join(f"{name} is {each}" for name, each in dtypes.items())
            raise TypeError(
                f"{self.function.name}: {found}; expected all float16, all float32 or all float64"
            )
        return dtype

    def output_shapes(self) -> list[tuple[int, ...] | None]:
        """Has the CPU's operator check the arguments. None is an output that is turned off."""
        inputs = {name: shape_only(array) for name, array in self.arrays.items()}
        values = self.values | inputs | dict.fromkeys(self.outputs)
        return bridge.output_shapes(self.function, list(values.values()))

    def check_memory(self) -> set[str]:
        """Returns the outputs that may overlap an input."""
        given = self.arrays.keys() & self.outputs
        footprints = {
            i: footprint(self.arrays[name])
            for i, (name, kind) in enumerate(self.kinds.items())
            if name in self.arrays and (given or kind in INDICES)
        }
        names = list(self.kinds)
        inputs = [array for i, array in footprints.items() if names[i] not in given]
        overlapping = set()
        for i, array in footprints.items():
            if self.kinds[names[i]] in INDICES:
                bridge.check_indices(self.function, i, array)
            if names[i] in given:
                bridge.check_written(self.function, i, footprints)
                if any(np.may_share_memory(array, other) for other in inputs):
                    overlapping.add(names[i])
        return overlapping

    def make_outputs(self) -> list[Array | None]:
        """Where the kernels write: the caller's array if they can, and otherwise a new one."""
        overlapping = self.check_memory()
        outputs = []
        for name, shape in zip(self.outputs, self.output_shapes(), strict=True):
            array = self.arrays.get(name)
            if array is not None and shape is None:
                raise ValueError(f"{self.about(name)} is given, expected None as it is turned off")
            if array is not None and array.shape != shape:
                raise ValueError(f"{self.about(name)} has shape {array.shape}, expected {shape}")
            usable = array is not None and array.flags.c_contiguous and name not in overlapping
            if shape is not None and not usable:
                dtype = np.int64 if self.kinds[name] in INDICES else self.dtype
                array = self.cupy.empty(shape, dtype)
            outputs.append(array)
        return outputs

    def read(self, name: str) -> Array:
        """An input as the kernels need it, which is a copy only if it has to be."""
        array = self.arrays[name]
        dtype = np.int64 if self.kinds[name] in INDICES else self.dtype
        if array.dtype == np.uint64 and array.size and (most := int(array.max())) >= 2**63:
            raise IndexError(f"{self.about(name)} holds {most}, expected a position")
        usable = array.flags.c_contiguous and array.dtype == dtype
        return array if usable else array.astype(dtype, order="C")

    def deliver(self, outputs: Sequence[Array | None]) -> Any:
        results = []
        for name, written in zip(self.outputs, outputs, strict=True):
            results.append(self.arrays.get(name, written))
            if results[-1] is not written:
                self.cupy.copyto(results[-1], written)
        return tuple(results) if len(results) > 1 else results[0]

    def release(self) -> None:
        """Waits for the kernels if they use another library's memory.

        DLPack orders the producer's work before ours, but not ours before what the producer does
        next on its own stream, such as reading an output or reusing an input that was freed.
        """
        if any(array is not self.values[name] for name, array in self.arrays.items()):
            self.cupy.cuda.get_current_stream().synchronize()
