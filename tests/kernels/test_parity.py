"""THNN's names, argument order and recorded answers, in Python and in C."""

import inspect
import keyword
import re
from pathlib import Path

import numpy as np
import pytest
from support import DATA
from support.calls import (
    SIGNATURES,
    UNRECORDED,
    arguments,
    assert_same,
    copied,
    options,
    parameters,
    recorded,
    run,
)
from support.checks import assert_close
from support.extensions import c_function

import thnn_cy
from thnn_cy._functions import FUNCTIONS

FROM_THNN = [name for name in FUNCTIONS if name not in UNRECORDED]
HEADER = Path(thnn_cy.get_include(), "thnn_cy.h").read_text()
PROTOTYPES = dict(re.findall(r"int (THNN_(?:Float|Double)\w+)\(([^)]*)\)", HEADER))


def thnn_names(name):
    if name in UNRECORDED:
        return list(UNRECORDED[name])
    names = [argument["name"] for argument in SIGNATURES[name]]
    return [key + "_" * keyword.iskeyword(key) for key in names]


def c_type(argument, prefix):
    if "role" not in argument:
        scalars = {"int": "int64_t ", "bool": "bool ", "real": "double ", "generator": "bitgen_t *"}
        return scalars[argument["type"]]
    tensor = f"THNN_{'Index' if argument['type'] == 'index_tensor' else prefix}Tensor *"
    return {"in": f"const {tensor}", "ignored": "const void *"}.get(argument["role"], tensor)


@pytest.mark.parametrize("language", ["python", "c"])
@pytest.mark.parametrize("name", FROM_THNN)
def test_recorded_answers(name, language, dtype, isa):
    def by_position(**values):
        return getattr(thnn_cy, name)(*(values[key] for key in thnn_names(name)))

    function = by_position if language == "python" else c_function(name, dtype)
    assert recorded(name)
    for case in recorded(name):
        values = arguments(name, case.values, dtype)
        inputs = {key: value for key, value in values.items() if key not in case.expected}
        before = copied(inputs)

        written = run(name, values, function)

        if values.get("inplace"):
            source = "gradOutput" if "gradInput" in values else "input"
            before[source] = next(iter(written.values()))
        assert_same(inputs, before)
        assert {key for key in written if written[key] is not None} == case.expected.keys()
        for key, want in case.expected.items():
            if want.dtype.kind == "f":
                assert written[key].dtype == dtype
                assert_close(written[key], want)
            else:
                np.testing.assert_array_equal(written[key], want.astype(np.int64), strict=True)


def test_every_function_of_a_recorded_operator_is_exported():
    operators = {path.stem for path in (DATA / "parity").glob("*.npz")}
    wanted = {name for name in SIGNATURES if name.partition("_")[0] in operators}
    assert set(FUNCTIONS) == wanted | set(UNRECORDED)
    assert set(FUNCTIONS) <= set(thnn_cy.__all__)
    typed = {f"THNN_{prefix}{name}" for name in FUNCTIONS for prefix in ("Float", "Double")}
    with_options = {
        f"{each}_with" for each in typed if options(re.sub("THNN_(Float|Double)", "", each))
    }
    assert set(PROTOTYPES) == typed | with_options


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments_have_the_original_names_and_order(name):
    signature = inspect.signature(getattr(thnn_cy, name))
    assert list(signature.parameters) == [*thnn_names(name), *options(name)]
    for prefix in ("Float", "Double"):
        declared = re.findall(r"(\w+)(?:,|$)", PROTOTYPES[f"THNN_{prefix}{name}"])
        assert declared == ["state", *thnn_names(name)]


@pytest.mark.parametrize("name", FROM_THNN)
def test_arguments_have_the_original_types_and_roles(name):
    for prefix in ("Float", "Double"):
        declared = re.findall(r"\s*([^,]+?)\w+(?:,|$)", PROTOTYPES[f"THNN_{prefix}{name}"])
        assert declared == ["THNNState *", *(c_type(a, prefix) for a in SIGNATURES[name])]
    for argument, (key, kind, optional) in zip(SIGNATURES[name], parameters(name), strict=True):
        if argument.get("role") in ("in", "inout", "out"):
            assert {"index": "in", "out_index": "out"}.get(kind, kind) == argument["role"], key
            assert optional == argument.get("optional", False), key
