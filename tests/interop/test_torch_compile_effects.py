"""The back end of torch.compile keeps eager PyTorch's views, aliases and side effects."""

import copy
import operator

import pytest

torch = pytest.importorskip("torch")

from support.compiling import agree, assert_same, block, compiled, images  # noqa: E402

from thnn_cy.torch._compile.planning import CompiledGraph  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.usefixtures("programs")


def changes_its_input(x):
    y = x.exp()
    x.mul_(2)
    return y + x, x


def returns_views(x):
    y = x.sin() + 1
    return y, y[0], y.mT, y, x[1], x.contiguous(), x.clone(), *y.chunk(3, 1)


def writes_through_a_view(x):
    y = x * 2
    row = y[0]
    row.relu_()
    y += 1
    y[:, 1] = 5
    return y.tanh(), row


def writes_in_place(x):
    y = x * 2
    before, same = y + 1, F.dropout(y, training=False)
    same.relu_().sub_(before)
    return before, same, y, y.mT


def changes_a_shape_in_place(x):
    y = x.sin()
    y.unsqueeze_(0).transpose_(1, 2)
    return y, y.cos()


def has_no_lowering(x):
    values, indices = x.sin().sort(1)
    return values.cumsum(2).exp(), indices + 1


def breaks_the_graph(x):
    y = x.sin()
    return y.cos() if y.sum() > 0 else y.exp()


def draws_numbers(x):
    return F.dropout(x.sin(), 0.5).exp() + torch.rand(9)


def mixes_dtypes(x):
    y = (x * 50).to(torch.uint8) / 255 + x.double() * x.argmax(1, keepdim=True)
    return (
        y,
        torch.where(x > 0, x, 0.5).half().exp(),
        torch.view_as_real(torch.fft.fft(x).conj() * 2),
    )


def uses_autocast_inside(x):
    with torch.autocast("cpu"):
        y = x.sin() @ x.mT
    return y, (y.float() @ x).tanh()


def makes_constants(x):
    y = torch.zeros(2, 9)
    y[0] = x.sum((0, 1, 2))
    return y, torch.ones(3), x.new_zeros(2), x * torch.tensor([[2.0]]), x[:, :0].exp()


@pytest.mark.parametrize(
    "function",
    [
        changes_its_input,
        returns_views,
        writes_through_a_view,
        writes_in_place,
        changes_a_shape_in_place,
        has_no_lowering,
        breaks_the_graph,
        draws_numbers,
        mixes_dtypes,
        uses_autocast_inside,
        makes_constants,
    ],
)
def test_effects_and_aliases_are_eagers_and_the_rest_is_compiled(function, programs):
    run = compiled(function)
    for _ in range(2):
        for y in agree(function, images().abs(), run=run):
            y.zero_()  # The next call must not see this.
    assert programs.run >= 2


# Each takes two tensors of shape (4, 4), and gives one or None.
STATEMENTS = [
    *[operator.add, operator.mul, torch.maximum, torch.matmul],
    *[lambda a, _: a.tanh(), lambda a, _: a.clone(), lambda a, _: a.cumsum(0)],
    *[lambda a, _: a.mT, lambda a, _: a.contiguous(), lambda a, _: a.detach()],
    lambda a, _: a.reshape(2, 8).view(4, 4),
    lambda a, _: torch.cat([a, a]).tanh()[2:6],
    lambda a, _: a.unsqueeze(0).sin().squeeze_(0),
    lambda a, _: torch.ones(4, 4, dtype=a.dtype),
    *[lambda a, b: operator.iadd(a, b.sin()), lambda a, _: a.relu_(), lambda a, _: a.t_()],
    lambda a, _: a.mT.mul_(0.5),
    lambda a, _: a.cumsum_(1),
    lambda a, b: (a.neg_(), b + 1)[1],
    lambda a, b: operator.setitem(a, 1, b[2].cos()),
]


def test_random_mixtures_of_views_and_changes_in_place(rng, programs):
    """The graphs are made without Dynamo, which would be slow."""
    for _ in range(60):
        graph = torch.fx.Graph()
        nodes = [graph.placeholder("x"), graph.placeholder("y")]
        nodes[1].meta["example_value"] = nn.Parameter(torch.ones(4, 4), requires_grad=False)
        for statement in rng.choice(STATEMENTS, 10):
            recent = [nodes[-min(rng.geometric(0.5), len(nodes))] for _ in range(2)]
            node = graph.call_function(statement, tuple(recent))
            nodes += [node] * (statement is not STATEMENTS[-1])
        graph.output([node for node in nodes if rng.random() < 0.3 or node is nodes[-1]])
        module = torch.fx.GraphModule({}, graph)
        agree(module, *torch.randn(2, 4, 4).double().unbind(), run=CompiledGraph(module))
    assert programs.run > 60


def test_batch_norm_in_training_mode_updates_its_statistics(programs):
    net, x = block().train(), images()
    twin = copy.deepcopy(net)
    run = compiled(net)
    with torch.no_grad():
        for _ in range(2):
            assert_same(run(x), twin(x))
    torch.testing.assert_close(net.state_dict(), twin.state_dict())
    assert (programs.compiled, programs.run) == (2, 4)
