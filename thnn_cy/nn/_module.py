"""The base class of layers and networks, and the graph node that calling one makes."""

import builtins
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

from .._algorithm import Algorithm
from .._core.bridge import as_array
from .._internal import parameter_clear
from . import _storage
from ._part import Part
from ._values import Array, Value, copied, each, is_c_ordered, leaves, outline

GRADIENTS = {"gradWeight": "weight", "gradBias": "bias"}
MM_TYPES: dict[int | None, Algorithm | None] = {0: "direct", 1: "mm", 2: "virtual_mm", None: None}
Path = tuple[int, ...]
Output = str | int | Sequence[int]  # A layer's name, position or path.
BACKWARD_VERBS = frozenset({"updateGradInput", "accGradParameters"})
VERBS = BACKWARD_VERBS | {"forward", "updateOutput"}
# A subclass that sets only these computes what its parent does.
DECLARATIONS = {"torch_name", "fields", "one_based", "storages", "buffers", "_overridden"}
DECLARATIONS |= {"describe", "reset"}


class _Gradient:
    """A gradient that a layer lacks, made on first use."""

    def __init__(self, parameter: str, name: str) -> None:
        self.parameter, self.name = parameter, name

    def __get__(self, layer: "Module | None", owner: type) -> Any:
        if layer is None or getattr(layer, self.parameter) is None:
            return None
        layer._make_gradients()
        return vars(layer)[self.name]


class Module(Part, fields="train"):
    """A layer or a network. Arrays go in and out, and a Torch7 table is a list.

    A subclass defines `updateOutput`, and for training `updateGradInput` and `accGradParameters`.
    Each returns its result and leaves its arguments alone. Whatever the backward pass needs from
    the forward one goes in `_saved`, which a container keeps for each place where it uses the
    layer. The parameters are `weight` and `bias`, and the children are `modules`.

    A layer's state is plain attributes under Torch7's field names, so `cls.__new__(cls)` and a
    `setattr` for each field make a working layer. Class keywords, which add to the parent's,
    declare them as in `class Select(Layer, fields="dimension index", one_based="dimension index")`:

    - `fields` are what a file holds. One that a file may lack has a class-level default, and None
      is Lua's nil. Absent gradients are made on demand.
    - `one_based` fields count from 0 here and from 1 in Torch7. They are numbers, or lists or
      arrays of them. A negative number counts from the end in both, and is not shifted.
    - `storages` are tuples of sizes here and LongStorages in Torch7.
    - `buffers` name tensors that Torch7's class expects to find, if only empty. They are not
      attributes here.
    - `torch_name` is the class's name in a file: "nn." and its Python name unless given.

    Attributes that start with an underscore and have a class-level default are transient. Copies
    and pickles leave them out, with `output` and `gradInput`.
    """

    train = True
    inplace = False
    weight: Any = None
    bias: Any = None
    gradWeight: Any = _Gradient("weight", "gradWeight")
    gradBias: Any = _Gradient("bias", "gradBias")
    modules: "list[Module] | tuple[()]" = ()
    output: Value = None
    gradInput: Value = None

    _saved: Any = None
    _shapes_seen: tuple[Any, Any] = None, None  # Of the latest `forward`'s input and output.
    _flat: tuple[Array, Array, list[Array]] | None = None
    # A built-in class may promise these, which saves copies. A user's subclass promises nothing.
    _fresh = False  # Unless `inplace`, the output is new memory rather than a view of the input.
    _reads_input = True  # The backward pass may read the values of the input.
    _reads_output = False  # The backward pass reads the values of the output.
    _is_shareable: ClassVar[bool] = False  # It keeps nothing of a pass, so threads may share it.
    _overridden: ClassVar[frozenset[str]] = frozenset()  # What users' subclasses have redefined.
    # Freezing knows every kind of layer, so the package supplies it once all of them are defined.
    _freezer: ClassVar[Callable[["Module", Iterable[Output] | None], "Module"]]

    def __init_subclass__(cls, **names: Any) -> None:
        super().__init_subclass__(**names)
        built_in = [base for base in cls.__mro__ if base.__module__.startswith("thnn_cy.")]
        redefined = {
            name for base in cls.__mro__[:-1] if base not in built_in for name in vars(base)
        }
        inherited = {name for base in built_in for name in vars(base) if not name.startswith("__")}
        cls._overridden = frozenset(redefined & inherited - DECLARATIONS)
        if cls._overridden:
            cls._fresh, cls._reads_input, cls._reads_output = False, True, True

    def _is_custom(self) -> bool:
        """Whether a user's subclass or attribute may change what the built-in class computes."""
        return bool(self._overridden) or not vars(self).keys().isdisjoint(VERBS)

    def _has_own_backward(self) -> bool:
        """Whether a user has redefined `updateGradInput` or `accGradParameters`."""
        return not (
            BACKWARD_VERBS.isdisjoint(self._overridden)
            and vars(self).keys().isdisjoint(BACKWARD_VERBS)
        )

    def updateOutput(self, input: Value) -> Value:
        """The output. Unlike `forward`, this lets an in-place layer overwrite `input`."""
        raise NotImplementedError(f"{type(self).__name__} defines no updateOutput")

    def updateGradInput(self, input: Value, gradOutput: Value) -> Value:
        """The gradient of the latest forward pass's input."""
        raise NotImplementedError(f"{type(self).__name__} defines no updateGradInput")

    def accGradParameters(self, input: Value, gradOutput: Value, scale: builtins.float = 1) -> None:
        """Adds `scale` times the parameters' gradients to `gradWeight` and `gradBias`."""

    def forward(self, input: Value) -> Value:
        """The output for `input`, which is left as it is."""
        input = each(as_array, input)
        output = self._run(copied(input) if self._needs_own(input) else input)
        self._shapes_seen = outline(input), outline(output)
        return output

    def backward(
        self, input: Value, gradOutput: Value, scale: builtins.float = 1, *, gradInput: bool = True
    ) -> Value:
        """`updateGradInput` and `accGradParameters` in one pass, after `forward(input)`.

        `gradInput=False` skips the work that only the input's gradient needs, and returns None.
        """
        input, gradOutput = each(as_array, input), each(as_array, gradOutput)
        seen, expected = self._shapes_seen
        if outline(input) == seen and outline(gradOutput) != expected:
            raise ValueError(f"gradOutput has shape {outline(gradOutput)}, expected {expected}")
        self._make_gradients()
        self.gradInput = self._run_back(input, gradOutput, scale, gradInput)
        return self.gradInput

    def _run(self, input: Value) -> Value:
        self.output = output = self.updateOutput(input)
        return output

    def _run_back(
        self, input: Value, gradOutput: Value, scale: builtins.float | None, wanted: bool
    ) -> Value:
        """`_backward`, unless that would bypass a user's own `updateGradInput` or its like."""
        if self._has_own_backward():
            return Module._backward(self, input, gradOutput, scale, wanted)
        return self._backward(input, gradOutput, scale, wanted)

    def _backward(
        self, input: Value, gradOutput: Value, scale: builtins.float | None, wanted: bool
    ) -> Value:
        """The input's gradient if it is `wanted`. Adds the parameters' unless `scale` is None."""
        gradInput = self.updateGradInput(input, gradOutput) if wanted else None
        if scale is not None:
            self.accGradParameters(input, gradOutput, scale)
        return gradInput

    def _makes_gradient(self) -> bool:
        """Whether the input's gradient is surely a new array, which a container may overwrite."""
        return False

    def _recall(self) -> Any:
        if self._saved is None:
            raise RuntimeError(f"{type(self).__name__}: call forward before the backward pass")
        return self._saved

    def _holds_inplace(self) -> bool:
        return any(layer.inplace for layer in self.listModules())

    def _overwrites_input(self) -> bool:
        """False only if `updateOutput` is sure to leave its input alone."""
        return self._holds_inplace()

    def _needs_own(self, input: Value) -> bool:
        """Whether `forward` copies its input.

        NumPy's results take their input's layout, and the layout decides whether a later reshape
        is a view or a copy. With an in-place layer anywhere, that could change the output, so such
        a network starts from C order.
        """
        return self._overwrites_input() if is_c_ordered(input) else self._holds_inplace()

    def _targets(self, input: Value) -> list[Array]:
        """The arrays of `input` that `updateOutput` may overwrite."""
        return leaves(input) if self._overwrites_input() else []

    def __call__(self, *parents: "Node | list[Node]") -> "Node":
        """A node of a `gModule`, which applies this layer to `parents`."""
        return Node(self, *parents)

    def walk(self) -> Iterator[tuple[Path, "Module"]]:
        """Each (path, layer), depth first from ((), self). A path holds positions in `modules`.

        A layer that is used in two places comes twice.
        """
        stack: list[tuple[Path, Module]] = [((), self)]
        while stack:
            path, layer = stack.pop()
            yield path, layer
            stack += reversed([((*path, i), child) for i, child in enumerate(layer.modules)])

    def listModules(self) -> "list[Module]":
        """This module and all inside it, depth first, each once."""
        found: dict[int, Module] = {}
        stack = [self]
        while stack:
            layer = stack.pop()
            if id(layer) not in found:
                found[id(layer)] = layer
                if layer.modules:
                    stack += layer.modules[::-1]
        return list(found.values())

    def _parts(self) -> list[Part]:
        return [*self.listModules()]

    def training(self) -> Self:
        for layer in self.listModules():
            layer.train = True
        return self

    def evaluate(self) -> Self:
        for layer in self.listModules():
            layer.train = False
        return self

    def useSpatialConvolutionMM(self, mm_type: int | None) -> Self:
        """Sets every convolution's algorithm: 0 direct, 1 MM, 2 virtual MM, None automatic."""
        if mm_type not in MM_TYPES:
            raise ValueError(f"mm_type is {mm_type!r}, expected 0, 1, 2 or None")
        for layer in self.listModules():
            if hasattr(layer, "algorithm"):
                layer.algorithm = MM_TYPES[mm_type]
        return self

    def _slots(self) -> "list[tuple[Module, str, str]]":
        """Each parameter's layer, its name there, and its gradient's name."""
        return [
            (layer, name, gradient)
            for layer in self.listModules()
            for gradient, name in GRADIENTS.items()
            if getattr(layer, name) is not None
        ]

    def _make_gradients(self) -> None:
        """Gives zero gradients to the parameters that have none, shared as the parameters are."""
        missing = [
            (layer, name, gradient)
            for layer, name, gradient in self._slots()
            if getattr(vars(layer).get(gradient), "shape", None) != getattr(layer, name).shape
        ]
        if missing:
            made = _storage.zeros_alike([getattr(layer, name) for layer, name, _ in missing])
            for (layer, _, gradient), array in zip(missing, made, strict=True):
                setattr(layer, gradient, array)

    def parameters(self) -> tuple[list[Array], list[Array]]:
        """The parameters and their gradients: depth first, weight before bias."""
        self._make_gradients()
        slots = self._slots()
        return (
            [getattr(layer, name) for layer, name, _ in slots],
            [getattr(layer, gradient) for layer, _, gradient in slots],
        )

    def getParameters(self) -> tuple[Array, Array]:
        """All parameters as one flat array, and all gradients as another.

        The layers then hold views of the two, until `float()` or `double()` changes the dtype.
        The order is that of `parameters()`, and what is shared comes once.
        """
        weights, gradients = self.parameters()
        if self._flat and list(map(id, self._flat[2])) == list(map(id, weights + gradients)):
            return self._flat[:2]
        (flat, weights), (flat_gradient, gradients) = _storage.flatten(weights, gradients)
        for (layer, name, gradient), w, g in zip(self._slots(), weights, gradients, strict=True):
            setattr(layer, name, w)
            setattr(layer, gradient, g)
        self._flat = flat, flat_gradient, weights + gradients
        return flat, flat_gradient

    def zeroGradParameters(self) -> None:
        for gradient in self.parameters()[1]:
            parameter_clear(gradient)

    def updateParameters(self, learningRate: builtins.float) -> None:
        """One step of gradient descent. A shared parameter moves once."""
        _storage.descend(*self.parameters(), builtins.float(learningRate))

    def freeze(self, outputs: Iterable[Output] | None = None) -> "Module":
        """A faster copy for inference only, which owns its weights. Threads may share it.

        With `outputs` it gives the values of those layers, as they were before any later in-place
        layer, and skips the work after them. Each is a `name`, a position, or a path such as
        (3, 1) or "3.1". Several make a list.
        """
        return Module._freezer(self, outputs)

    def share(self, other: "Module", *names: str) -> Self:
        """Takes the fields `names`, such as "weight" and "gradWeight", from its twin `other`."""
        for mine, theirs in zip(self.listModules(), other.listModules(), strict=True):
            for name in names:
                if getattr(theirs, name, None) is not None:
                    setattr(mine, name, getattr(theirs, name))
        return self

    def clone(self, *shared: str) -> Self:
        """A deep copy, except for the fields `shared`."""
        if shared:
            self._make_gradients()
        return copy.deepcopy(self).share(self, *shared)


class Node:
    """A place in a graph. `layer(parent)` makes one, and `layer()` makes an input."""

    def __init__(self, module: Module | None, *parents: "Node | list[Node]") -> None:
        self.module = module
        self.parents: list[Node] = []
        for item in parents:
            self.parents += item if isinstance(item, list) else [item]
        self.select: int | None = None
        if not all(isinstance(parent, Node) for parent in self.parents):
            raise TypeError("calling a layer links graph nodes; to run it, call its forward()")

    def split(self, count: int) -> "list[Node]":
        """A node for each of the `count` items of this node's output."""
        items = [Node(None, self) for _ in range(count)]
        for position, item in enumerate(items):
            item.select = position
        return items


class OnePass(Module):
    """A module whose `_backward` finds the input's gradient and the parameters' together."""

    def updateGradInput(self, input: Value, gradOutput: Value) -> Value:
        return self._backward(input, gradOutput, None, True)

    def accGradParameters(self, input: Value, gradOutput: Value, scale: float = 1) -> None:
        self._make_gradients()
        self._backward(input, gradOutput, scale, False)
