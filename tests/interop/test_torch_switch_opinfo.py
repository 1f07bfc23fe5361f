"""PyTorch's own samples of each operator, valid and not, give the same with the switch on."""

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("thnn_cy.torch")
switch = pytest.importorskip("support.switch")

FUNCTIONAL = [
    *(f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)),
    *(f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in (1, 2, 3)),
    *(f"{kind}_norm" for kind in ("batch", "instance", "group")),
    "interpolate",
    "upsample_nearest",
    "upsample_bilinear",
    "grid_sample",
    *("elu", "gelu", "mish", "silu"),
]
NAMES = [f"nn.functional.{name}" for name in FUNCTIONAL]
NAMES += ["native_batch_norm", "_native_batch_norm_legit", "grid_sampler_2d", "grid_sampler_3d"]
MOST_SAMPLES = 150  # Max pooling has thousands, of which this many are taken at even steps.
MOST_ELEMENTS = 1 << 18  # The few larger samples would take most of the time.

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def size_of(sample):
    return sum(each.numel() for each in (sample.input, *sample.args) if torch.is_tensor(each))


def compare(info, sample):
    """Each side gets fresh copies, since a norm writes its running statistics."""

    def fresh(value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().clone().requires_grad_(value.requires_grad)

    def run():
        arguments = [*map(fresh, (sample.input, *sample.args))]
        options = {name: fresh(value) for name, value in sample.kwargs.items()}
        tensors = [each for each in (*arguments, *options.values()) if torch.is_tensor(each)]
        found = switch.outcome(lambda *_: info(*arguments, **options), tensors)
        return found + tensors if isinstance(found, list) else found

    expected = run()
    with ours.enable():
        switch.assert_same(run(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_samples(name, dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    ours.report(reset=True)
    with switch.serving_everything():
        for info in (info for info in op_db if info.name == name):
            samples = [*info.sample_inputs("cpu", dtype, requires_grad=True)]
            samples = [each for each in samples if size_of(each) <= MOST_ELEMENTS]
            samples = samples[:: len(samples) // MOST_SAMPLES + 1]
            if info.error_inputs_func:
                samples += [error.sample_input for error in info.error_inputs("cpu")]
            for sample in samples:
                compare(info, sample)
    assert any(row.served for row in ours.report())
