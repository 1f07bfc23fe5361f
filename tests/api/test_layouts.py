"""However an array lies in memory, every function gives the bits that a plain one would."""

import itertools
import math
import re
import sys
import tracemalloc

import numpy as np
import pytest
from support.calls import (
    ARRAYS,
    FUNCTIONS,
    RETURNED,
    WRITTEN,
    assert_same,
    copied,
    having,
    named,
    peak_bytes,
    run,
    sample,
    without_outputs,
)
from support.checks import Foreign, guarded
from support.layouts import (
    WRITABLE,
    broadcast,
    buffer,
    filled,
    fortran,
    memory_mapped,
    read_only,
    sliced,
)

import thnn_cy


def assert_layouts_agree(name, values, layout, keys):
    """Lays out each of the arrays alone, and then all at once."""
    for changed in (*itertools.combinations(keys, 1), keys):
        print(layout.__name__, changed)  # The last line names the case that failed.
        given = copied(values) | {key: layout(values[key]) for key in changed}
        plain = values | {key: np.asarray(given[key]).astype(values[key].dtype) for key in changed}
        want = run(name, copied(plain))

        written = run(name, given)

        assert all(written[key] is given[key] for key in written)
        assert_same(given, plain | want)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_array_may_have_any_layout(name, dtype):
    values = sample(name, dtype)
    for layout in (*WRITABLE, guarded):
        assert_layouts_agree(name, values, layout, named(name, *ARRAYS))


@pytest.mark.parametrize("layout", [read_only, broadcast])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_inputs_need_not_be_writable(name, layout, dtype):
    keys = named(name, "in", "index")
    if layout is broadcast:  # IndexLinear's sizes have to add up.
        keys = [key for key in keys if key not in ("sizes", "cumSumSizes")]
    assert_layouts_agree(name, sample(name, dtype), layout, keys)


def skip_unless_dlpack_is_writable():
    if not np.from_dlpack(np.ones(1)).flags.writeable:
        pytest.skip("this NumPy imports DLPack arrays as read-only")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_array_may_come_through_dlpack(name):
    skip_unless_dlpack_is_writable()
    values = sample(name)
    want, got = copied(values), copied(values)
    run(name, want)
    run(name, got | {key: Foreign(got[key]) for key in named(name, *ARRAYS)})
    assert_same(got, want)


@pytest.mark.parametrize("export", [memoryview, Foreign])
def test_a_foreign_array_is_not_copied(export):
    x, output = np.full(100_000, -1.0), np.zeros(100_000)
    writable = export is memoryview or np.from_dlpack(x).flags.writeable
    thnn_cy.Abs_updateOutput(x)
    tracemalloc.start()
    try:
        thnn_cy.Abs_updateOutput(export(x), export(output) if writable else output)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert (output == 1).all()
    assert (thnn_cy.nn.Abs().forward(export(x)) == 1).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_inputs_may_be_lists(name):
    values = sample(name, np.float64)
    lists = {key: values[key].tolist() for key in named(name, "in", "index")}
    assert_same(run(name, copied(values) | lists), run(name, values))


@pytest.mark.parametrize("name", having("out", "out_index"))
def test_any_output_may_be_left_to_the_call(name, dtype):
    values = sample(name, dtype)
    want = run(name, copied(values))
    for key in named(name, "out", "out_index"):
        written = run(name, copied(values) | {key: None})
        assert_same(written, want)
        assert written[key].dtype == values[key].dtype
        assert written[key].flags.c_contiguous
        assert written[key].flags.owndata


@pytest.mark.parametrize("name", having("index"))
def test_indices_may_have_any_integer_type(name):
    values = sample(name)
    values |= {key: values[key].clip(0, 127) for key in named(name, "index")}
    want = run(name, copied(values))
    for code in np.typecodes["AllInteger"]:
        cast = {key: values[key].astype(code) for key in named(name, "index")}
        assert_same(run(name, copied(values) | cast), want)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_output_may_overlap_an_input(name, dtype):
    values = sample(name, dtype)
    for target, source, (offset, step) in itertools.product(
        named(name, *WRITTEN), named(name, "in", "index"), [(0, 1), (1, 1), (0, -1)]
    ):
        output, read = values[target], values[source]
        memory = np.zeros(max(output.nbytes, read.nbytes) + output.itemsize, np.uint8)
        given = copied(values)
        given[source] = filled(np.ndarray(read.shape, read.dtype, memory), read)
        start = offset * output.itemsize
        given[target] = np.ndarray(output.shape, output.dtype, memory, start)[::step]
        want = run(name, copied(given))
        assert_same(run(name, given), want)


def test_written_arrays_may_interleave():
    name = "TemporalSubSampling_accGradParameters"
    values = sample(name)
    both = np.stack([values["gradWeight"], values["gradBias"]], axis=1)
    written = run(name, values | {"gradWeight": both[:, 0], "gradBias": both[:, 1]})
    assert_same(written, run(name, values))


def batched_ranks(name):
    """The rank of each array whose documented shape starts with the batch."""
    shapes = re.findall(r"(\w+): (\(\[?N,.*);", getattr(thnn_cy, name).__doc__)
    return {key: shape.partition(";")[0].count(",") + 1 for key, shape in shapes}


# These take no batch, take one only when told to, have indices that do not start with it, reduce
# it or list its entries.
OTHERWISE_BATCHED = re.compile(
    "conv2Dmv|FeatureLP|SpatialAdaptiveMax|Criterion|BatchNormalization|SparseLinear|IndexLinear"
)


@pytest.mark.parametrize(
    "name", [n for n in FUNCTIONS if batched_ranks(n) and not OTHERWISE_BATCHED.search(n)]
)
def test_an_empty_batch_gives_an_empty_result(name, dtype):
    values = sample(name, dtype)
    for key, rank in batched_ranks(name).items():
        values[key] = guarded(np.empty((0, *values[key].shape[1 - rank :])), values[key].dtype)
    if "nbatch" in values:
        values["nbatch"] = 0
    want = copied({key: values[key] for key in named(name, *WRITTEN)})
    assert all(want[key].size == 0 for key in named(name, *RETURNED))

    assert_same(run(name, values), want)
    assert_same(run(name, without_outputs(name, values)), want)


@pytest.mark.parametrize("name", having("ignored"))
def test_ignored_arguments_are_never_touched(name):
    values = sample(name)
    want = run(name, copied(values))
    scratch = np.full((3, 50), np.nan, np.float32)
    for junk in (scratch, scratch.astype(np.float16), object()):
        given = copied(values) | dict.fromkeys(named(name, "ignored"), junk)
        assert_same(run(name, given), want)
    assert scratch.shape == (3, 50)
    assert np.isnan(scratch).all()


@pytest.mark.parametrize("layout", [np.copy, memory_mapped, buffer, read_only])
def test_a_contiguous_array_is_not_copied(layout):
    name, shape = "VolumetricDilatedMaxPooling_updateGradInput", (2, 3, 10, 50, 50)
    values = {key: layout(np.zeros(shape, np.float32)) for key in ("input", "gradOutput")}
    values["indices"] = layout(np.zeros(shape, np.longlong))  # int64 under its other name
    values |= {"gradInput": np.empty(shape, np.float32), "kT": 1, "kW": 1, "kH": 1}
    run(name, values)

    assert peak_bytes(name, values) < math.prod(shape)
    assert peak_bytes(name, values | {"input": fortran(values["gradInput"])}) > math.prod(shape)


@pytest.mark.parametrize("layout", [np.copy, sliced])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_call_keeps_no_reference(name, layout):
    values = without_outputs(name, sample(name))
    arrays = {key: layout(values[key]) for key in named(name, *ARRAYS) if values[key] is not None}
    before = [sys.getrefcount(array) for array in arrays.values()]
    run(name, values | arrays)
    assert [sys.getrefcount(array) for array in arrays.values()] == before
