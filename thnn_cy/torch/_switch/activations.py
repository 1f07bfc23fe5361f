"""Plans the smooth activations. The others, such as ReLU, already run at the speed of memory."""

from functools import partial

from torch import Tensor

from . import costs
from .forms import (
    Form,
    Kernel,
    Planner,
    engine,
    looks_channels_last,
    require,
    require_finite,
    require_real,
)

FEWEST = 1 << 15  # From so many elements on, a call gains more than the switch costs.


def plan(opcode: str, in_place: bool, input: Tensor, *constants: float) -> Kernel:
    require_real(input)
    x = Form(input.dtype, input.shape, looks_channels_last(input) and not input.is_contiguous())
    require(x.strides == input.stride(), "no kernel for these strides")
    costs.require_gain(x.size >= FEWEST)
    flat = Form(x.dtype, [x.size]).stand_in()
    instruction = opcode, range(1 + len(constants))
    kept = engine("expression", input).KeptExpression(
        [instruction], flat, flat, *constants, overwrites=in_place
    )

    def activate(input: Tensor, *_: object) -> Tensor:
        if opcode != "elu":  # PyTorch gives NaN for -inf, and the engine gives the limit.
            require_finite(input)
        output = input if in_place else x.new()
        kept.run_at(output.data_ptr(), input.const_data_ptr())
        return output

    return activate


def plan_elu(in_place: bool, input: Tensor, alpha: float = 1, *scales: float) -> Kernel:
    require(all(scale == 1 for scale in scales), "no kernel for a scaled ELU")
    require(not isinstance(alpha, complex))
    return plan("elu", in_place, input, float(alpha))


def plan_gelu(input: Tensor, approximate: str = "none") -> Kernel:
    require(approximate in ("none", "tanh"))
    return plan("gelu" if approximate == "none" else "gelu_tanh", False, input)


PLANNERS: dict[str, Planner] = {"gelu": plan_gelu}
for suffix in "", "_":
    PLANNERS[f"elu{suffix}"] = partial(plan_elu, bool(suffix))
    for name in "silu", "mish":
        PLANNERS[name + suffix] = partial(plan, name, bool(suffix))
