"""Runs Dynamo's graph on fake tensors, and notes the ATen calls that each node makes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode
from torch.utils._python_dispatch import TorchDispatchMode

from .lowerings import lowering_of
from .slots import Call, Slot, found, replaced
from .strides import with_eager_strides

Key = torch._C.DispatchKey
UNKNOWN = object()  # A result that only a run can give.
AUTOCAST = _enter_autocast, _exit_autocast
GRAD_MODES = torch._C._set_grad_enabled, _enter_inference_mode, _exit_inference_mode
# On numbers, these have done all that they do once they have been recorded.
NOTES = torch._check, torch.ops.aten._assert_scalar.default, torch._C._log_api_usage_once
MEASURES = "size", "stride", "numel", torch.ops.aten.sym_size.int, torch.ops.aten.sym_stride.int


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool = False
    item: float | None = None  # The element of a tensor that stands for a Python float.


class Record(NamedTuple):
    """What a node did. There are slots in the place of tensors."""

    node: fx.Node
    inputs: dict[fx.Node, Any]
    calls: list[Call] | None  # None if they tell only part of it.
    result: Any


class Number(NamedTuple):
    """The result of a node that the input types alone decide, such as a size."""

    value: Any


def is_plain(x: Any) -> bool:
    """Whether it is an ordinary tensor on the CPU, whose memory holds its elements."""
    return (
        type(x) in (Tensor, torch.nn.Parameter, FakeTensor)
        and x.device.type == "cpu"
        and x.layout == torch.strided
        and not (x.is_nested or x.is_quantized or x.is_neg() or x.is_conj())
        and not torch._C._functorch.is_functorch_wrapped_tensor(x)
    )


def can_record(module: fx.GraphModule) -> bool:
    """A node with no inputs and no result sets a state, which may change what later ones mean."""
    known = AUTOCAST + GRAD_MODES + NOTES
    return all(
        node.all_input_nodes or "example_value" in node.meta or node.target in known
        for node in module.graph.nodes
        if node.op == "call_function"
    )


def needs_gradients(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether a node meets a tensor that requires a gradient, while gradients are enabled."""
    tracked = {
        node
        for node in module.graph.nodes
        if any(x.requires_grad for x in found(Tensor, node.meta.get("example_value")))
    }
    pairs = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    tracked |= {node for node, x in pairs if getattr(x, "requires_grad", False)}
    enabled = torch.is_grad_enabled()
    for node in module.graph.nodes:
        if node.target in GRAD_MODES:  # After inference mode, the worse case is assumed.
            enabled = node.args[0] if node.target is GRAD_MODES[0] else node.args != (True,)
        elif enabled and node.op.startswith("call") and tracked & {node, *node.all_input_nodes}:
            return True
    return False


def is_composite(function: Any) -> bool:
    has_kernel = function.has_kernel_for_dispatch_key
    return bool(has_kernel(Key.CompositeImplicitAutograd) and not has_kernel(Key.CPU))


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """In inference mode it sees composite operators whole, and opens those with no lowering."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.slots: dict[int, Slot] = {}
        self.tensors: list[Tensor] = []  # While they live, no others take their numbers.
        self.depth = 0

    def new_slot(self, x: Tensor) -> Slot:
        if not is_plain(x):
            raise NotImplementedError
        self.tensors.append(x)
        layout = tuple(x.shape), x.stride(), x.storage_offset()
        self.slots[id(x)] = Slot(*layout, x.dtype, id(x), x.untyped_storage()._cdata)
        return self.slots[id(x)]

    def described(self, tree: Any) -> Any:
        return replaced(FakeTensor, lambda x: self.slots.get(id(x)) or self.new_slot(x), tree)

    def compute(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """A composite runs as it does eagerly, and not by the decomposition that tracing has."""
        if not is_composite(function):
            return function(*arguments, **keywords)
        with self:
            return function._op_dk(Key.CompositeImplicitAutograd, *arguments, **keywords)

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function.namespace == "prim":
            return function(*args, **kwargs)
        if self.depth or (is_composite(function) and not lowering_of(function)):
            return self.compute(function, args, kwargs)
        arguments, keywords = self.described((args, kwargs))
        self.depth += 1
        try:
            result = self.compute(function, args, kwargs)
        finally:
            self.depth -= 1
        parameters = function._schema.arguments
        given = dict(zip((p.name for p in parameters), arguments, strict=False)) | keywords
        written = found(Slot, [given.get(p.name) for p in parameters if p.is_write])
        if written or not (args and result is args[0]):
            if lowering_of(function) and not written:
                result = with_eager_strides(result, function, args, kwargs)
            slots = replaced(FakeTensor, self.new_slot, result)
            self.calls.append(Call(function, arguments, keywords, slots, written))
        return result


def fake(x: TensorType) -> Tensor:
    return torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="cpu")


def like_example(node: fx.Node) -> Any:
    """A tensor like the one that Dynamo saw, if its sizes are plain numbers."""
    x = node.meta.get("example_value")
    if is_plain(x) and all(isinstance(n, int) for n in (*x.shape, *x.stride())):
        return fake(TensorType(x.shape, x.stride(), x.dtype))
    return UNKNOWN


class Rehearsal:
    """One run of a graph on fake tensors."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.interpreter, self.recorder = fx.Interpreter(module), Recorder()
        self.results: dict[fx.Node, Any] = self.interpreter.env
        self.floats: dict[fx.Node, float] = {}

    def run(self, node: fx.Node) -> Any:
        arguments, keywords = self.interpreter.fetch_args_kwargs_from_env(node)
        return getattr(self.interpreter, node.op)(node.target, arguments, keywords)

    def enter(self, node: fx.Node, x: Any) -> Record:
        if not isinstance(x, TensorType):
            self.results[node] = x
            return Record(node, {}, None, Number(x))
        if x.item is not None:
            self.floats[node] = x.item
        self.results[node] = fake(x)
        return Record(node, {}, None, self.recorder.described(self.results[node]))

    def can_see_into(self, node: fx.Node) -> bool:
        return (
            node.op in ("call_function", "call_method")
            and node.target not in GRAD_MODES
            and not isinstance(node.target, torch._ops.HigherOrderOperator)
            and not torch.is_autocast_enabled("cpu")
            and all(self.results[each] is not UNKNOWN for each in node.all_input_nodes)
        )

    def step(self, node: fx.Node) -> Record:
        if node.target in AUTOCAST:
            self.results[node] = self.run(node)
            return Record(node, {}, None, UNKNOWN)
        if node.target == "item" and node.args[0] in self.floats:
            self.results[node] = self.floats[node.args[0]]
            return Record(node, {}, None, Number(self.results[node]))
        if self.can_see_into(node) and (seen := self.watch(node)):
            return seen
        self.results[node] = like_example(node)
        return Record(node, {}, None, self.recorder.described(self.results[node]))

    def watch(self, node: fx.Node) -> Record | None:
        """None if fake tensors cannot tell the result. Any error is left for the run to raise."""
        recorder = self.recorder
        inputs = {each: recorder.described(self.results[each]) for each in node.all_input_nodes}
        recorder.calls = []
        try:
            with recorder:
                result = self.results[node] = self.run(node)
            if found(Slot, described := recorder.described(result)):
                return Record(node, inputs, recorder.calls, described)
        except Exception:
            return None
        computes = inputs and not found(Slot, inputs) and isinstance(result, int | float | tuple)
        measures = node.target in MEASURES or (node.target is getattr and node.args[1] == "shape")
        if computes or measures or node.target in NOTES:
            return Record(node, inputs, None, Number(result))
        self.results[node] = UNKNOWN
        return Record(node, inputs, recorder.calls, UNKNOWN)


def record(module: fx.GraphModule, inputs: Sequence[Any]) -> list[Record]:
    """A record for each node but the output. An input is a TensorType or an integer."""
    rehearsal, given = Rehearsal(module), iter(inputs)
    with torch.inference_mode(), FakeTensorMode(allow_fallback_kernels=False):
        return [
            rehearsal.enter(node, next(given)) if node.op == "placeholder" else rehearsal.step(node)
            for node in module.graph.nodes
            if node.op != "output"
        ]
