"""Winograd's F(2, 3) across rows and frames, which passes with few target planes take."""

import numpy as np
import pytest
from support.checks import assert_close
from support.convolution_kinds import Layer
from support.convolution_plans import check_epilogue, check_passes, create, run

from thnn_cy._core.invoke import latest_report

GAPS = ("planar with gaps", "planar with gaps")
SHAPES = {
    "volume": ("plain", 2, 1, 3, 3, (5, 7, 67), 3, 1, 1),
    "dilated volume": ("plain", 1, 2, 2, 3, (11, 13, 70), 3, 1, (3, 4, 9), (3, 4, 9)),
    "frames that are not paired": ("plain", 1, 1, 2, 2, (4, 9, 64), (2, 3, 2), 1, (1, 4, 0)),
    "nine rows": ("plain", 1, 1, 3, 2, (20, 75), (9, 5), 1, 2),
    "rows in several pieces": ("plain", 1, 1, 2, 2, (2, 3, 2500), 3, 1, 1),
    "wide padding": ("plain", 1, 1, 2, 2, (6, 80), 3, 1, (5, 21), (2, 1)),
}


def test_many_planes_may_lead_to_a_few(dtype, isa, rng):
    layer = Layer("plain", 1, 1, 40, 2, (6, 9, 96), 3, 1, 1).draw(rng, dtype)
    assert check_passes(layer, GAPS, "winograd")[0] == ("row_pairs", False)


@pytest.mark.parametrize("shape", SHAPES)
def test_both_passes_and_the_epilogue_match_the_definition(shape, dtype, isa, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    assert check_passes(layer, GAPS, "winograd")[:2] == [("row_pairs", False)] * 2
    check_epilogue(layer, rng, GAPS, "winograd")


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_wild_value_changes_no_bit_outside_its_windows(shape, value, dtype, rng):
    layer = Layer(*SHAPES[shape]).draw(rng, dtype)
    operator, clean = create(layer), layer.definition()[0]
    before = run(operator, layer.x, GAPS, "winograd", bias=layer.bias)
    layer.x[(0, 1, *(rng.integers(n) for n in layer.size))] = value
    got, want = run(operator, layer.x, GAPS, "winograd", bias=layer.bias), layer.definition()[0]
    assert latest_report() == ("row_pairs", not np.isfinite(value))
    assert_close(got, want)
    np.testing.assert_array_equal(got[want == clean], before[want == clean])
