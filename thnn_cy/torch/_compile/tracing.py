"""Lets Dynamo trace `torch.jit.isinstance`, which models call so that they can be scripted.

Dynamo skips all of TorchScript's code, so it would end a graph at each such call. Nothing can be
fused across that break, and every tensor that crosses it is copied into eager PyTorch's layout.
"""

import contextlib

import torch


def trace_type_checks() -> None:
    """Dynamo has one table of rules for the process. It goes on to trace PyTorch's own code."""
    # This only saves time, so a PyTorch that lacks one of these names keeps its graph breaks.
    with contextlib.suppress(AttributeError):
        checks = (
            torch.jit.isinstance,
            torch._jit_internal._isinstance,
            torch._jit_internal.check_args_exist,
        )
        rules = torch._dynamo.trace_rules.get_torch_obj_rule_map()
        rules.update(dict.fromkeys(checks, torch._dynamo.variables.UserFunctionVariable))
