"""The switch: serves PyTorch's own CPU operators from thnn_cy's engines.

It registers kernels for the dispatcher's CPU key, which lies below autograd, autocast, vmap,
tracing and tensor subclasses, so all of those stay PyTorch's.

- `dispatch.py` keeps a decision for each signature of a call. `registry.py` registers the kernels.
- `convolution.py`, `normalization.py`, `pooling.py`, `resampling.py`, `sampling.py` and
  `activations.py` have the *planners* that make those decisions. `forms.py` has what they share.
- `layer.py` describes a convolution to the engines, and `costs.py` has the rule for serving it.
- `reporting.py` counts the outcomes.
"""

from .dispatch import disable, enable, served
from .reporting import report

__all__ = ["disable", "enable", "report", "served"]
