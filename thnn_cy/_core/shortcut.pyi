from collections.abc import Callable
from typing import TypeVar

_Wrapped = TypeVar("_Wrapped", bound=Callable[..., object])

def CallByName(wrapped: _Wrapped, table: dict[str, Callable[..., object]]) -> _Wrapped: ...
