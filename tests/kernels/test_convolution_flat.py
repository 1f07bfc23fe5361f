"""Winograd's flat tiles, which take channels-last sequences, and kernels with one long axis."""

import numpy as np
import pytest
from support.checks import assert_close, on_any_threads
from support.convolution_kinds import Layer
from support.convolution_plans import check_epilogue, check_passes, create, laid_out, run

from thnn_cy._core.invoke import latest_report

LAST = "channels-last with gaps"
SHAPES = {
    "3 taps": ("plain", 2, 1, 16, 48, (61,), 3, 1, 1),
    "parts of vectors": ("plain", 1, 2, 5, 19, (40,), 4, 1, 2),
    "5 taps, several chunks": ("plain", 1, 1, 141, 9, (27,), 5),
    "11 taps, several boxes": ("plain", 1, 1, 9, 17, (700,), 11, 1, 5),
    "strided": ("plain", 2, 1, 17, 9, (90,), 5, 2, 2),
    "dilated": ("plain", 2, 1, 9, 17, (100,), 7, 1, 9, 3),
    "transposed": ("Full", 1, 1, 9, 11, (30,), 12, 4, 4),
    "one row": ("plain", 1, 1, 16, 16, (1, 50), 3, 1, 1),
    "one column": ("plain", 1, 1, 16, 9, (61, 1), (5, 1), (2, 1), (2, 0)),
    "a kernel of one column": ("plain", 2, 1, 9, 16, (17, 3), (7, 1), 1, (6, 0), (2, 1)),
    "its transpose": ("Full", 1, 1, 9, 16, (17, 3), (3, 1), 1, (1, 0)),
    "a kernel along the depth": ("plain", 1, 1, 9, 16, (12, 2, 2), (3, 1, 1), 1, (1, 0, 0)),
}


def convolve(layer, **options):
    return run(create(layer, **options), layer.x, (LAST, LAST), "winograd", bias=layer.bias)


def drawn(shape, rng, dtype):
    """Planar arrays get no flat tiles, so fewer multiplications than theirs show them."""
    layer = Layer(*shape).draw(rng, dtype)
    source, target = (laid_out(array, LAST)[0] for array in (layer.x, layer.grad))
    flat, other = (
        create(layer).features(*arrays)["winograd"]["multiply_adds"]
        for arrays in ((source, target), (layer.x, layer.grad))
    )
    assert flat < other
    return layer


@pytest.mark.parametrize("shape", SHAPES)
def test_whole_and_partial_tiles_get_the_whole_epilogue(shape, dtype, isa, rng):
    layer = drawn(SHAPES[shape], rng, dtype)
    layer.x[0].reshape(len(layer.x[0]), -1)[:, 13] *= 1000  # Its tiles are repaired.
    check_epilogue(layer, rng, (LAST, LAST, "channels-last"), "winograd")
    assert latest_report() == ("winograd", False)


@pytest.mark.parametrize("kernel", range(2, 10))
def test_every_length_and_padding_in_all_three_passes(kernel, dtype, rng):
    for length in range(kernel, kernel + 9):
        pad, pad_end = rng.integers(12, size=2)
        layer = Layer("plain", 2, 1, 9, 10, (length,), kernel, 1, pad, pad_end=pad_end)
        check_passes(layer.draw(rng, dtype), (LAST, LAST), "winograd")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e4, -1e30])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_wild_value_touches_only_the_outputs_whose_windows_hold_it(shape, value, dtype, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    place = (0, 1, *(rng.integers(n) for n in layer.size))
    layer.x[place] = np.nan
    holds_it = np.isnan(layer.definition()[0])
    layer.x[place] = value
    got, want = on_any_threads(lambda: convolve(layer)), layer.definition()[0]
    assert_close(got[~holds_it], want[~holds_it])
    assert_close(got, want)


def test_silence_gives_exactly_the_bias(dtype, rng):
    layer = drawn(SHAPES["3 taps"], rng, dtype)
    layer.x[..., 20:45] = 0
    assert (convolve(layer)[..., 21:44] == layer.bias[:, None]).all()


@pytest.mark.parametrize("offset", [0, 4, 16, 288])
@pytest.mark.parametrize("axes", [(2,), (1, 2)])
@pytest.mark.parametrize("kernel", [2, 3, 5])
def test_deep_filters_that_cancel_an_offset_keep_the_promised_accuracy(kernel, axes, offset, rng):
    layer = drawn(("plain", 1, 1, 256, 32, (200,), kernel), rng, np.float32)
    layer.x += offset if axes == (2,) else min(offset, 16)
    layer.weight -= layer.weight.mean(axes, keepdims=True)
    assert_close(convolve(layer), layer.definition()[0])


@pytest.mark.parametrize("mode", ["zeros", "reflect", "edge"])
def test_the_source_is_upsampled_and_padded_as_it_is_read(mode, dtype, rng):
    small = drawn(("plain", 2, 1, 9, 17, (20,), 7, 1, 3), rng, dtype)
    large = Layer("plain", 2, 1, 9, 17, (66,), 7).draw(rng, dtype)
    widths = (0, 0), (0, 0), (3, 3)
    large.x = np.pad(small.x.repeat(3, 2), widths, "constant" if mode == "zeros" else mode)
    large.weight, large.bias = small.weight, small.bias
    assert_close(convolve(small, mode=mode, upsampling=3), large.definition()[0])
