"""The parts of PyTorch that the switch and the back end need, and that a release may drop.

They are checked before their first use, so that the rest of `thnn_cy.torch` works without them.
"""

import functools
import pkgutil

import torch

TESTED_VERSION = "2.13"
SWITCH = (
    "torch:Tensor.const_data_ptr",
    "torch:library.get_kernel",
    "torch:_C.DisableTorchFunction",
    "torch:_C._conv_determine_backend_memory_format",
    "torch:_C._dispatch_library",
    "torch:_C._dynamo.eval_frame._FrameAction",
    "torch:_C._dynamo.eval_frame._FrameExecStrategy",
    "torch:_C._dynamo.eval_frame.set_code_exec_strategy",
    "torch:_C._dynamo.guards._empty_strided_cpu",
    "torch:_C._get_mkldnn_enabled",
    "torch:_C._select_conv_backend",
)
BACK_END = (
    *SWITCH,
    "torch:_C.DispatchKey",
    "torch:_C._dynamo.guards.TensorGuards",
    "torch:_C._functorch.is_functorch_wrapped_tensor",
    "torch:_C._log_api_usage_once",
    "torch:_C._set_grad_enabled",
    "torch:_check",
    "torch:_ops.HigherOrderOperator",
    "torch:autograd.Variable._execution_engine.queue_callback",
    "torch:autograd.forward_ad._current_level",
    "torch:ops.aten._assert_scalar.default",
    "torch:ops.aten.add.Tensor._op_dk",
    "torch._subclasses.fake_tensor:FakeTensor",
    "torch._subclasses.fake_tensor:FakeTensorMode",
    "torch._subclasses.fake_tensor:unset_fake_temporarily",
    "torch.amp.autocast_mode:_enter_autocast",
    "torch.amp.autocast_mode:_exit_autocast",
    "torch.autograd.grad_mode:_enter_inference_mode",
    "torch.autograd.grad_mode:_exit_inference_mode",
    "torch.utils._python_dispatch:TorchDispatchMode",
)


@functools.cache
def check(user: str, names: tuple[str, ...]) -> None:
    """Raises a RuntimeError if PyTorch lacks one of the names."""
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            raise RuntimeError(
                f"{user} needs {name.replace(':', '.')}, which PyTorch {torch.__version__} lacks. "
                f"It works with PyTorch {TESTED_VERSION}."
            ) from None
