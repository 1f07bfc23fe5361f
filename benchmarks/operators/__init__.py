"""The cases of the mode `operators`: every operator that PyTorch has, small, medium and large.

To add an operator, put its cases in the `CASES` of a module here:

    CASES = [case("Tanh", shape) for shape in [(16, 100), (64, 4096), (32, 64, 56, 56)]]

and PyTorch's side in the `OPERATORS` of the module with the same name in peers/aten:

    def tanh(a: Values) -> Passes:
        return {
            "forward": plain(torch.tanh, a["input"]),
            "input": plain(aten.tanh_backward.default, a["gradOutput"], a["output"]),
        }

    OPERATORS = {"Tanh": tanh}

Then run `python -m benchmarks operators -o Tanh`. Both modules are found by looking.

- Arguments and options go by keyword. A tuple is Gaussian noise of that shape. A function of a
  generator draws anything else, such as `lambda rng: rng.integers(10, size=64)`.
- What a backward pass reads and the case does not give comes from our forward pass, by name:
  output, indices, save_mean and so on. `cy=Same("outputCell")` takes it from another name.
  gradOutput is noise, and gradWeight and gradBias start as zeros. The peer gets the same arguments.
- Results are what a function returns, then what it updates in place. PyTorch's are matched to them
  in order, and may stop short. `seen_as` picks, names or lays out those that differ.
- A module's `TOLERANCES`, by operator, replace 1e-4 of the largest result.
"""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from thnn_cy._workloads.case import PASSES, Case, Same, Shape, describe

__all__ = ["Same", "Shape", "case"]

TOLERANCE = 1e-4


def case(
    operator: str,
    shape: Shape,
    note: str = "",
    /,
    *,
    passes: tuple[str, ...] = PASSES,
    verbs: Mapping[str, str] | None = None,
    flops: float = 0,
    unread: tuple[str, ...] = ("input",),
    **arguments: Any,
) -> Case:
    """A case with those of `passes` that the operator has, labelled with `shape` and `note`.

    `input` is noise of that shape unless it is given. `verbs` names a pass's function where that
    is not the usual one, as in {"input": "backward"}. `flops` and `unread` set the floor: pass
    `unread=()` if the input's gradient reads the input.
    """
    label = f"{describe(shape)} {note}".rstrip()
    arguments = {"input": shape} | arguments
    draft = Case(operator, label, arguments, flops=flops, unread=unread, verbs=verbs or {})
    existing = tuple(pass_ for pass_ in passes if draft.kinds(pass_))
    if not existing:
        raise ValueError(f"{operator} has none of the passes {', '.join(passes)}")
    return replace(draft, passes=existing)


def cases() -> Iterator[tuple[str, Case, float]]:
    """Every case, with its group and its tolerance."""
    for found in pkgutil.iter_modules(__path__):
        group = importlib.import_module(f".{found.name}", __name__)
        for each in group.CASES:
            yield found.name, each, getattr(group, "TOLERANCES", {}).get(each.operator, TOLERANCE)
