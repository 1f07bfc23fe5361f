"""Builds layers from records. Only fields of the expected kinds reach a built-in layer."""

import inspect
from typing import Any

import numpy as np

from .. import nn
from ..nn._layer import Drawn
from ..nn._module import GRADIENTS
from ..nn._part import Part
from ..nn._storage import confined
from . import dialects, graphs
from .attributes import LISTING, is_free, is_listable
from .dialects import Fields
from .fields import Budget, from_torch, kind
from .namesakes import is_namesake
from .nesting import Step, run
from .registry import (
    BUILT_IN,
    REGISTERED,
    Maker,
    can_build,
    is_built_in,
    is_network,
    unknown_classes,
)
from .values import FormatError, Function, Record, walk

# Running a container calls its children, so containers cannot nest as deep as a file can.
MAX_LEVELS = 100
MAX_USES = 1_000_000  # Of layers in one forward pass.
TRANSIENT = {"output", "gradInput", "_type"}
POOLINGS = nn.SpatialMaxPooling, nn.VolumetricMaxPooling


def build(record: Record, file_bytes: int, makers: dict[str, Maker] = REGISTERED) -> nn.Module:
    builder = Builder(Budget(file_bytes), makers)
    with np.errstate(all="ignore"):
        net = run(builder.part(record), FormatError)
        if builder.unknown:
            inner = [v for v in walk(builder.unknown) if is_network(v) and not can_build(v)]
            raise unknown_classes({unknown.name for unknown in builder.unknown + inner})
        if not isinstance(net, nn.Module):
            raise FormatError(f"{record.name} is not a network")
        slots = net._arrays()
        arrays = [array for _, _, array in slots]
        for (part, name, _), array in zip(slots, confined(arrays), strict=True):
            vars(part)[name] = array
        if any(array.dtype == np.float16 for array in arrays):
            builder.budget.spend(sum(array.size for array in arrays) // 16)  # Each view is copied.
            net.float()
    return net


class Builder:
    def __init__(self, budget: Budget, makers: dict[str, Maker]) -> None:
        self.budget, self.makers = budget, makers
        self.built: dict[Record, Any] = {}  # None while it is being built.
        self.extents: dict[int, tuple[int, int]] = {}  # Each layer's levels and uses.
        self.unknown: list[Record] = []

    def part(self, record: Record) -> Step:
        if record in self.built:
            if self.built[record] is None:
                raise FormatError(f"{record.name} contains itself")
            return self.built[record]
        self.built[record] = None
        place = f"{record.name} (layer {len(self.built)} in depth-first order)"
        try:
            self.budget.spend(self.budget.ITEM * len(record.fields))
            part = self.built[record] = yield from self.make(record)
        except FormatError as error:  # This record's own, since `run` does not pass errors up.
            raise FormatError(f"{place}: {error}") from None
        return part

    def make(self, record: Record) -> Step:
        if record.name in self.makers:
            name, fields = record.name, dict(record.fields)
        elif record.name in dialects.WRAPPERS:
            return (yield self.part(dialects.unwrapped(record, self.budget)))
        elif is_namesake(record):
            name, fields = "", {}  # No class has that name.
        else:
            name, fields = dialects.modern(record, self.budget)
        maker = self.makers.get(name) or BUILT_IN.get(name)
        if maker is None:
            self.unknown.append(record)
            return nn.Module()
        kinds = fields.pop(LISTING, None)
        fields = {
            field: value
            for field, value in fields.items()
            if isinstance(field, str) and field not in TRANSIENT
            if value is not None and not isinstance(value, Function)
        }
        if isinstance(maker, type):
            layer: Any = object.__new__(maker)
            if isinstance(kinds, dict):
                yield from self.listed(layer, kinds, fields)
            if isinstance(layer, nn.gModule):
                fields.pop("steps", None)
                fields["modules"], layer.steps = graphs.read_steps(fields, self.budget)
            yield from (self.built_in if is_built_in(maker) else self.custom)(layer, fields)
        else:
            layer = maker((yield from self.inner_layers(fields)))
        self.measure(layer)
        return layer

    def layer(self, value: Any, name: str) -> Step:
        layer = (yield self.part(value)) if isinstance(value, Record) else None
        if not isinstance(layer, nn.Module):
            raise FormatError(f"{name} holds {kind(value)}, expected a layer")
        return layer

    def layers(self, value: Any, name: str) -> Step:
        layers = []
        for item in self.budget.items(value, name):
            layers.append((yield from self.layer(item, name)))
        return layers

    def inner_layers(self, fields: Fields) -> Step:
        """The fields of a user's class, with `modules` and any record of a known class built."""
        for name, value in fields.items():
            if name == "modules":
                fields[name] = yield from self.layers(value, name)
            elif isinstance(value, Record) and (value.name in self.makers or can_build(value)):
                fields[name] = yield self.part(value)
        return fields

    def listed(self, layer: Part, kinds: Fields, fields: Fields) -> Step:
        """Moves the attributes that `attributes.listing` named from `fields` to the layer."""
        self.budget.spend(self.budget.ITEM * len(kinds))
        for name, listed_as in kinds.items():
            if not (isinstance(name, str) and isinstance(listed_as, str)):
                raise FormatError(f"{LISTING} holds {kind(listed_as)} under {kind(name)}")
            if not is_listable(type(layer), name):
                continue
            value = fields.pop(name, None)
            if isinstance(value, np.ndarray):
                value = self.budget.tensor(value, name)
            elif listed_as == "tuple":
                value = tuple(self.budget.items(value, name))
            elif listed_as == "layers" and isinstance(value, Record):
                value = yield self.part(value)
            elif listed_as == "layers":
                items, value = self.budget.items(value, name), []
                for item in items:
                    value.append((yield self.part(item)) if isinstance(item, Record) else item)
            setattr(layer, name, value)

    def custom(self, layer: Part, fields: Fields) -> Step:
        cls = type(layer)
        wanted = {n: value for n, value in fields.items() if n in cls.fields or is_free(cls, n)}
        for name, value in (yield from self.inner_layers(wanted)).items():
            setattr(layer, name, from_torch(cls, name, value, self.budget, strict=False))
        complete(layer)

    def built_in(self, layer: Part, fields: Fields) -> Step:
        cls = type(layer)
        for name, value in fields.items():
            if name not in cls.fields:
                if isinstance(value, str | int | float) and is_free(cls, name):
                    setattr(layer, name, value)  # It is a label, such as `name`.
            elif name == "modules":
                setattr(layer, name, (yield from self.layers(value, name)))
            elif name == "pooling":
                pooling = yield from self.layer(value, name)
                if not (self.unknown or isinstance(pooling, POOLINGS)):
                    raise FormatError(f"{name} holds {kind(value)}, expected a max pooling")
                setattr(layer, name, pooling)
            else:
                setattr(layer, name, from_torch(cls, name, value, self.budget, strict=True))
        complete(layer)
        if isinstance(layer, Drawn) and layer.weight is None:
            raise FormatError("weight is missing")
        try:
            layer.describe()
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            raise FormatError(f"its fields do not fit together ({error})") from None

    def measure(self, layer: Any) -> None:
        children = getattr(layer, "modules", ())
        inner = [self.extents.get(id(child), (1, 1)) for child in children]
        levels = 1 + max((levels for levels, _ in inner), default=0)
        uses = 1 + sum(uses for _, uses in inner)
        if levels > MAX_LEVELS:
            raise FormatError(f"containers are nested more than {MAX_LEVELS} deep")
        if uses > MAX_USES:
            raise FormatError(f"one pass would run more than {MAX_USES:,} layers")
        self.extents[id(layer)] = levels, uses


def complete(layer: Part) -> None:
    """Drops gradients that do not match their parameters, and requires the other fields."""
    state = vars(layer)
    for gradient, parameter in GRADIENTS.items():
        arrays = state.get(gradient), state.get(parameter)
        if len({None if a is None else (a.shape, a.dtype) for a in arrays}) > 1:
            state.pop(gradient, None)
    for name in layer.fields:
        default = inspect.getattr_static(type(layer), name, property())
        if state.get(name) is None and (isinstance(default, property) or name == "modules"):
            raise FormatError(f"{name} is missing")
