"""Reading and writing the plain contents of Torch7 files."""

import gzip
import io
import os
import pickle
import struct
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import DATA

from thnn_cy import t7
from thnn_cy.t7.nesting import run
from thnn_cy.t7.reader import read
from thnn_cy.t7.writer import Draft

FILES = DATA / "t7"


def encoded(contents):
    file = io.BytesIO()
    Draft(contents).write(file)
    return file.getvalue()


def decoded(data):
    return read(io.BytesIO(data))


def ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def text(value):
    return ints(len(value)) + value


def tensor(shape, strides, offset, count, storage=b"torch.FloatStorage"):
    longs = struct.pack(f"<{2 * len(shape) + 1}q", *shape, *strides, offset)
    head = ints(4, 1) + text(b"V 1") + text(b"torch.FloatTensor") + ints(len(shape)) + longs
    return head + ints(4, 2) + text(b"V 1") + text(storage) + struct.pack("<q", count) + bytes(24)


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("name", ["tensors", "tensors_ascii"])
def test_every_element_type_and_view_is_read(name, rewritten):
    table = t7.load(FILES / f"{name}.t7")
    if rewritten:
        table = decoded(encoded(table))
    with np.load(FILES / f"{name}.npz") as answers:
        for key, answer in answers.items():
            assert_array_equal(table[key], answer, strict=True)
    assert table["self"] is table
    assert table["empty"].size == 0
    assert isinstance(table["storage"], t7.Storage)
    assert table["storage"].tolist() == [3, 1, 4]
    assert_array_equal(table["half"], np.float16([0.5, -2, 1024]), strict=True)


def test_an_ascii_file_with_windows_line_ends_reads_the_same():
    data = (FILES / "ascii_double.t7").read_bytes()
    assert encoded(decoded(data.replace(b"\n", b"\r\n"))) == encoded(decoded(data))


def test_scalars_and_tables_round_trip():
    contents = {"a": [1, 2.5, "é\udcff", True, []], 3: {2: -1e300}, t7.Key(True): 0, 1: "one"}
    assert repr(decoded(encoded(contents))) == repr(contents)
    assert repr(decoded(encoded(-0.0))) == "-0.0"


def test_a_table_may_be_its_own_key_and_a_list_its_own_item():
    table, items = {}, []
    items.append(items)
    table[t7.Key(table)] = items
    table = decoded(encoded(table))
    items = table[t7.Key(table)]
    assert items[0] is items


@pytest.mark.parametrize("name", ["tds.Hash", "tds.Vec", "nn.GPU", "my.Class"])
def test_classes_with_their_own_layouts_round_trip(name):
    record = decoded(encoded(t7.Record(name, {1: "a", 2: [5]}, 3, ["header"])))
    assert (record.name, record.fields, record.version) == (name, {1: "a", 2: [5]}, 3)
    assert record.header == (["header"] if name == "nn.GPU" else None)


def test_the_oldest_instances_and_functions_are_read():
    function = ints(6) + text(b"code") + ints(3, 7, 0)
    fields = ints(3, 2, 2, 2) + text(b"f") + function + ints(2) + text(b"t") + ints(3, 7)
    record = decoded(ints(4, 1) + text(b"nn.Old") + fields)
    assert isinstance(record["f"], t7.Function)
    assert (record.name, record.version, record["t"]) == ("nn.Old", 0, [])


def test_arrays_that_overlap_stay_shared_and_others_are_written_alone(rng):
    matrix, large = rng.random((4, 6)), rng.random((1000, 100))
    arrays = [matrix, matrix.T, matrix[1:, ::2], large[:3, 7], rng.random(5)[::-1]]
    arrays += [np.broadcast_to(np.float32(2), (100, 100)), np.arange(3, dtype=">i2"), matrix]
    data = encoded(arrays)
    assert len(data) < 2000
    copies = decoded(data)
    for copy, array in zip(copies, arrays, strict=True):
        assert_array_equal(copy, array)
    copies[0][1, 2] = 9
    assert copies[1][2, 1] == copies[2][0, 1] == 9
    assert copies[-1] is copies[0]


def test_nesting_does_not_depend_on_the_recursion_limit():
    contents = []
    for _ in range(5000):
        contents = t7.Record("Node", {"next": [contents]})
    data = encoded(contents)
    assert encoded(decoded(data)) == data


@pytest.mark.slow
def test_nesting_past_the_limit_is_refused():
    data = b"".join(ints(3, index, 1) for index in range(t7.MAX_DEPTH + 1))
    with pytest.raises(t7.FormatError, match="nested more than 200,000 deep, at byte"):
        decoded(data)


def test_a_failure_closes_the_waiting_steps_from_the_inside_out():
    closed = []

    def step(depth):
        inner = step(depth + 1)
        try:
            yield inner
        finally:
            closed.append(depth)

    with pytest.raises(ValueError, match="nested more than 3 deep"):
        run(step(0), ValueError, 3)
    assert closed == [2, 1, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tensor([2, 3], [3, 1], 2, 6), "has only 6 elements"),
        (tensor([2, 3], [2**62, 1], 1, 6), "has only 6 elements"),
        (tensor([2, 3], [-3, 1], 4, 6), "negative"),
        (tensor([2, 3], [3, 1], 0, 6), "negative"),
        (tensor([2**62, 2**62], [0, 0], 1, 6), "a tensor of size"),
        (tensor([2, 3], [3, 1], 1, 2**50), "cut off"),
        (tensor([2, 3], [3, 1], 1, 6, b"torch.IntStorage"), "another type"),
        (ints(2, 2**31 - 1), "cut off"),
        (ints(3, 1, -1), "negative"),
        (ints(3, 1, 1, 9, 0), "9 is not a kind of object"),
        (ints(0, 0), "4 bytes follow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_corrupt_file_says_what_and_where(data, message):
    with pytest.raises(t7.FormatError, match=f"{message}.*, at byte"):
        decoded(data)


@pytest.mark.parametrize("name", ["tensors", "tensors_ascii", "long32"])
def test_a_cut_off_file_is_refused(name):
    data = (FILES / f"{name}.t7").read_bytes()
    for length in [*range(1, len(data), 53), len(data) - 1]:
        with pytest.raises(t7.FormatError):
            decoded(data[:length])


@pytest.mark.parametrize("name", ["tensors", "tensors_ascii", "with_function"])
def test_a_mutated_file_is_read_or_refused(name, rng):
    original = np.fromfile(FILES / f"{name}.t7", np.uint8)
    for _ in range(200):
        data = original.copy()
        data[rng.integers(data.size, size=2)] = rng.choice(list(b"\0\1\3\4\x08\n-19\x7f\xff"), 2)
        with suppress(t7.FormatError):
            decoded(data.tobytes())


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, "")
    return file.getvalue()


FOREIGN = {
    "empty": b"",
    "PyTorch file$": zipped("model/data.pkl"),
    "PyTorch file or": pickle.dumps(1, 2),
    "ONNX": b"\x08\x07\x12\x07pytorch",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "compressed": gzip.compress(b"\0\0\0\0"),
    "web page": b"\n<!DOCTYPE html>",
    "starts with b'hello'": b"hello",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_file_of_another_format_is_named(kind, tmp_path):
    (tmp_path / "model.t7").write_bytes(FOREIGN[kind])
    with pytest.raises(t7.FormatError, match=f"model.t7: not a Torch7 file: .*{kind}"):
        t7.load(tmp_path / "model.t7")


@pytest.mark.parametrize("bad", [object(), np.zeros(2, complex), {None: 1}])
def test_a_failed_save_leaves_the_old_file_whole(bad, tmp_path):
    t7.save("old", tmp_path / "file.t7")
    with pytest.raises(TypeError, match="cannot"):
        t7.save([np.zeros(10000), bad], tmp_path / "file.t7")
    assert t7.load(tmp_path / "file.t7") == "old"
    assert os.listdir(tmp_path) == ["file.t7"]


@pytest.mark.parametrize(
    "bad",
    [2**53 + 1, 10**400, t7.Record("two\nlines"), t7.Record("torch.FloatStorage")],
    ids=["rounded", "huge", "unprintable", "storage"],
)
def test_contents_that_would_not_come_back_are_refused(bad, tmp_path):
    with pytest.raises(ValueError, match="cannot"):
        t7.save([bad], tmp_path / "file.t7")
    assert os.listdir(tmp_path) == []


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "target.t7", tmp_path / "link.t7"
    target.touch(0o600)
    link.symlink_to(target)
    t7.save("new", link)
    assert t7.load(target) == "new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_saving_into_a_missing_folder_names_the_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/file\.t7"):
        t7.save(1, tmp_path / "missing" / "file.t7")
