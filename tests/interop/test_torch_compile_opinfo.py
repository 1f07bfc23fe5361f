"""The back end agrees with eager PyTorch on its own samples, valid or not, in any layout."""

import operator

import pytest

torch = pytest.importorskip("torch")

from support.compiling import assert_same  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten  # noqa: E402

from thnn_cy.torch._compile.planning import CompiledGraph  # noqa: E402

FUNCTIONS = """
    abs add addcmul addmm amax amin argmax baddbmm bmm cat ceil chunk clamp clamp_max clamp_min
    clone constant_pad_nd cos div einsum eq erf exp expand fill flatten flip floor full_like ge gt
    le linalg.vector_norm log log_softmax lt masked_fill matmul max maximum mean min minimum mm mul
    ne neg new_ones permute pow reciprocal repeat reshape roll round rsqrt rsub select sigmoid sin
    slice softmax split split_with_sizes sqrt squeeze stack std sub sum t tanh transpose unbind
    unsqueeze var where zeros_like
"""
LAYERS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d avg_pool1d
    avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d elu gelu group_norm hardsigmoid hardswish hardtanh instance_norm interpolate
    layer_norm leaky_relu linear max_pool1d max_pool2d max_pool3d mish normalize pad pixel_shuffle
    pixel_unshuffle prelu relu relu6 rms_norm scaled_dot_product_attention selu silu softplus
"""
NAMES = FUNCTIONS.split() + [f"nn.functional.{name}" for name in LAYERS.split()]
MOST_SAMPLES = 12  # Of each variant, taken at random.

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def rearranged(x, rng):
    """The same elements in a random layout, which may have gaps."""
    order = [*map(int, rng.permutation(x.ndim))]
    if x.ndim > 2 and rng.random() < 0.5:
        order = [0, *range(2, x.ndim), 1]
    x = x.permute(order).contiguous()
    if x.ndim and rng.random() < 0.3:
        x = torch.cat([x, x], -1)[..., : x.shape[-1]]
    return x.permute([*map(order.index, range(x.ndim))])


def compare(info, sample, rng):
    """The graph is made without Dynamo, which would be slow. Its later inputs may be weights."""
    leaves, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [x for x in leaves if torch.is_tensor(x)]
    if tensors and rng.random() < 0.7:
        tensors[0] = rearranged(tensors[0], rng)

    def function(*given):
        given = iter(given)
        filled = [next(given) if torch.is_tensor(x) else x for x in leaves]
        arguments, keywords = tree_unflatten(filled, structure)
        # A segment would not run for a view alone.
        return [y.clone() for y in tree_leaves(info.op(*arguments, **keywords))]

    def outcome(run):
        torch.manual_seed(0)
        try:
            return run(*tensors)
        except Exception as error:
            return repr(error)

    wanted = outcome(function)
    graph = torch.fx.Graph()
    inputs = [graph.placeholder(f"x{i}") for i in range(len(tensors))]
    for node, x in zip(inputs[1:], tensors[1:], strict=True):
        if "conv" in info.name or rng.random() < 0.5:
            node.meta["example_value"] = torch.nn.Parameter(x, requires_grad=False)
    results = graph.call_function(function, tuple(inputs))
    count = 1 if isinstance(wanted, str) else len(wanted)
    graph.output([graph.call_function(operator.getitem, (results, i)) for i in range(count)])
    got = outcome(CompiledGraph(torch.fx.GraphModule({}, graph)))
    if isinstance(wanted, str) or isinstance(got, str):
        assert got == wanted
    else:
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize("name", NAMES)
def test_samples(name, rng, programs):
    from torch.testing._internal.common_methods_invocations import op_db

    for info in (info for info in op_db if info.name == name):
        dtypes = torch.float32, torch.float64
        samples = [each for dtype in dtypes for each in info.sample_inputs("cpu", dtype)]
        for i in rng.permutation(len(samples))[:MOST_SAMPLES]:
            compare(info, samples[i], rng)
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            compare(info, error.sample_input, rng)
    assert programs.run
