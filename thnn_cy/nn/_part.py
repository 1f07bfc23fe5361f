"""State as plain fields: declaring, printing, converting and copying it."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _storage


def _is_transient(part: "Part", name: str) -> bool:
    return name in ("output", "gradInput") or (name.startswith("_") and hasattr(type(part), name))


class Part:
    """What layers and criteria have in common. `Module` describes the class keywords."""

    torch_name: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()
    one_based: ClassVar[tuple[str, ...]] = ()
    storages: ClassVar[tuple[str, ...]] = ()
    buffers: ClassVar[tuple[str, ...]] = ()

    _unprinted: ClassVar[tuple[str, ...]] = ("train",)  # Fields that are state, not settings.
    _whole: object = None  # Only `__reduce__` has a use for it.

    def __init_subclass__(cls, torch_name: str | None = None, **names: str) -> None:
        cls.torch_name = torch_name or vars(cls).get("torch_name") or f"nn.{cls.__name__}"
        for kind, more in names.items():
            setattr(cls, kind, tuple(dict.fromkeys((*getattr(cls, kind), *more.split()))))

    def _parts(self) -> "list[Part]":
        return [self]

    def _arrays(self) -> "list[tuple[Part, str, np.ndarray[Any, Any]]]":
        return [
            (part, name, value)
            for part in self._parts()
            for name, value in part.__getstate__().items()
            if isinstance(value, np.ndarray)
        ]

    def _dtype(self) -> np.dtype[Any]:
        """The dtype that an input needs: that of the first real array, or with none float32."""
        dtypes = (array.dtype for _, _, array in self._arrays() if array.dtype.kind == "f")
        return next(dtypes, np.dtype(np.float32))

    def _convert(self, dtype: DTypeLike) -> Self:
        slots = [s for s in self._arrays() if s[2].dtype.kind == "f" and s[2].dtype != dtype]
        converted = _storage.copies([array for _, _, array in slots], dtype)
        for (part, name, _), array in zip(slots, converted, strict=True):
            setattr(part, name, array)
        for part in self._parts():
            part._retype(dtype)
        return self.clearState() if slots else self

    def _retype(self, dtype: DTypeLike) -> None:
        """Changes any setting that names a real dtype."""

    def float(self) -> Self:
        """Converts the parameters and other real arrays to float32, keeping what they share."""
        return self._convert(np.float32)

    def double(self) -> Self:
        """Converts the parameters and other real arrays to float64, keeping what they share."""
        return self._convert(np.float64)

    def clearState(self) -> Self:
        """Frees what the latest passes left behind."""
        for part in self._parts():
            for name in ("output", "gradInput", "_saved"):
                vars(part).pop(name, None)
            part._drop_states()
        return self

    def _drop_states(self) -> None:
        """Forgets what one pass hands on to the next, as a recurrent layer's may."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not _is_transient(self, name)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: _storage.for_pickle(value) for name, value in self.__getstate__().items()}
        if flat := vars(self).get("_flat"):
            # The flat arrays from `getParameters` may be in this pickle too, and must stay tied.
            state["_whole"] = [_storage.Whole.of(array) for array in flat[:2]]
        return object.__new__, (type(self),), state

    @classmethod
    def _of(cls, state: dict[str, Any]) -> Self:
        """One with these fields, made without a call to `__init__`."""
        part = object.__new__(cls)
        part.__setstate__(state)
        return part

    def __copy__(self) -> Self:
        return self._of(self.__getstate__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        arrays = [array for _, _, array in self._arrays() if id(array) not in memo]
        memo.update(zip(map(id, arrays), _storage.copies(arrays), strict=True))
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__({k: copy.deepcopy(v, memo) for k, v in self.__getstate__().items()})
        return twin

    def _settings(self) -> list[str]:
        """What `describe` puts in brackets: by default, the plain fields that were chosen."""
        values = {name: getattr(self, name) for name in self.fields if name in vars(self)}
        return [
            f"{name}={value}"
            for name, value in values.items()
            if isinstance(value, int | float | str | tuple)
            and name not in self._unprinted
            and value != getattr(type(self), name, None)
        ]

    def describe(self) -> str:
        """The class and its settings on one line, without any children."""
        return f"{type(self).__name__}({', '.join(self._settings())})"

    def __repr__(self) -> str:
        return self.describe()
