"""The back end of `torch.compile`, which pyproject.toml names as an entry point.

    Dynamo's graph ─ record ─▶ ATen calls ─ partition ─▶ PyTorch's nodes, and segments of ours

- `tracing.py`: spares Dynamo a needless kind of graph break.
- `planning.py`: keeps a plan for each set of input types.
- `recording.py`: runs the graph on fake tensors, to see each node's ATen calls and strides.
- `lowerings/`: spells ATen calls in the operators of `thnn_cy.graph`.
- `partition.py`: finds the runs of nodes that have lowerings, and puts a segment in their place.
- `weights.py`: chooses the inputs that are constants.
- `segment.py`: compiles and runs a segment, and notices when its weights change.
- `serving.py`: has the switch on for the rest, and for graphs that need gradients.

All of this is done for each set of input shapes, so nothing here sees a symbolic size.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from ..._fork import import_module
from .. import _internals
from .tracing import trace_type_checks

trace_type_checks()  # Dynamo imports this module before it traces, and calls `backend` afterwards.


def backend(module: fx.GraphModule, examples: Sequence[Any], **_: Any) -> Callable[..., Any]:
    """It ignores `mode` and `options`, which are Inductor's."""
    _internals.check('The back end "thnn_cy"', _internals.BACK_END)
    return import_module(".planning", __package__).compiled(module, examples)
