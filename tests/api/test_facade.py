"""What `import thnn_cy` offers: dispatch by name, help, stubs and the choice of algorithm."""

import ast
import inspect
import pickle
import pydoc
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.calls import (
    ARRAYS,
    FUNCTIONS,
    assert_same,
    copied,
    having,
    named,
    optional,
    parameters,
    run,
    sample,
)

import thnn_cy
from thnn_cy._algorithm import ALGORITHMS

PACKAGE = Path(thnn_cy.__file__).parent
VERBS = ("updateOutput", "updateGradInput", "accGradParameters")


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name.endswith(VERBS)])
def test_a_verb_takes_the_operators_name(name):
    operator, _, verb = name.rpartition("_")
    function, values = partial(getattr(thnn_cy, verb), operator), sample(name)

    def by_position(**given):
        return function(*given.values())

    want = run(name, copied(values))
    assert_same(run(name, copied(values), function), want)
    assert_same(run(name, copied(values), by_position), want)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(ValueError, match=r"'SpatialConvMM'; did you mean 'SpatialConvolutionMM'\?"):
        thnn_cy.updateOutput("SpatialConvMM")
    with pytest.raises(AttributeError, match=r"did you mean 'unfolded_copy'\?"):
        _ = thnn_cy.unfold_copy
    with pytest.raises(ValueError, match=r"no operator is called '#'$"):
        thnn_cy.updateGradInput("#")
    with pytest.raises(ValueError, match="has only SpatialGridSamplerBilinear_updateOutput, "):
        thnn_cy.accGradParameters("SpatialGridSamplerBilinear")


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_needs_a_name_first(verb):
    for args in ((), (np.ones(3),), (None,)):
        with pytest.raises(TypeError, match=f"{verb}.*name"):
            getattr(thnn_cy, verb)(*args, input=np.ones(3))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments_bind_as_in_any_python_function(name):
    function, values = getattr(thnn_cy, name), sample(name)
    keys = list(values)
    want = run(name, copied(values))

    def split_at(count, /, **given):
        interned = {sys.intern(key): given[key] for key in reversed(keys[count:])}
        return function(*(given[key] for key in keys[:count]), **interned)

    for count in range(len(keys) + 1):
        assert_same(run(name, copied(values), partial(split_at, count)), want)
    not_interned = {"".join(key): value for key, value in copied(values).items()}
    assert_same(run(name, not_interned), want)

    with pytest.raises(TypeError, match=f"{name}.* positional arguments but"):
        function(*values.values(), *range(40))
    with pytest.raises(TypeError, match=f"{name}.* multiple values for argument '{keys[0]}'"):
        function(None, **values)
    with pytest.raises(TypeError, match=f"{name}.* unexpected keyword argument 'strides'"):
        function(**values, strides=1)


@pytest.mark.parametrize("name", having("int"))
def test_numpy_scalars_serve_as_python_ones(name):
    values = sample(name)
    types = {"int": np.int8, "bool": np.bool_, "real": np.float64, "str": np.str_}
    cast = {key: types[kind](values[key]) for kind in types for key in named(name, kind)}
    assert_same(run(name, copied(values) | cast), run(name, values))


@pytest.mark.parametrize("name", having("int"))
def test_sizes_that_the_arrays_tell_may_be_left_out(name):
    values = sample(name)
    told = optional(name).intersection(named(name, "int")) - {"kH", "kW", "dT", "dH", "dW"}
    told -= {"dim"}
    short = {key: value for key, value in copied(values).items() if key not in told}
    assert_same(run(name, short), run(name, values))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_shows_names_and_shapes(name):
    function = getattr(thnn_cy, name)
    page = pydoc.plaintext.document(function)
    assert re.match(rf"{name}\(\s*{parameters(name)[0][0]}\b", page)
    for key in named(name, *ARRAYS):
        assert f" {key}: (" in page


@pytest.mark.parametrize("name", thnn_cy.__all__)
def test_every_export_has_help_and_can_be_pickled(name):
    function = getattr(thnn_cy, name)
    assert inspect.getdoc(function)
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("stub", ["_functions", "_core/threads", "_core/isa"])
def test_stubs_agree_with_the_runtime(stub):
    assert (PACKAGE / "py.typed").exists()
    tree = ast.parse((PACKAGE / f"{stub}.pyi").read_text())
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    module = pydoc.locate(f"thnn_cy.{stub.replace('/', '.')}")
    assert functions.keys() >= set(getattr(module, "__all__", ()))
    for name, node in functions.items():
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        signature = inspect.signature(getattr(module, name))
        bare = [value.replace(annotation=value.empty) for value in signature.parameters.values()]
        running = str(inspect.Signature(bare)).replace("<required>", "...")
        assert f"({ast.unparse(node.args)})" == running


@pytest.fixture
def convolve(rng):
    """Returns the bits of a convolution, which tell Winograd's from the direct one."""
    x, weight = rng.standard_normal((2, 32, 20, 20)), rng.standard_normal((32, 32, 3, 3))
    return lambda: thnn_cy.SpatialConvolutionMM_updateOutput(x, weight=weight).tobytes()


def using(algorithm, function):
    with thnn_cy.use_convolution(algorithm):
        return function()


def test_use_convolution_nests_and_survives_an_error(convolve):
    direct, winograd = using("direct", convolve), using("winograd", convolve)
    assert direct != winograd
    with thnn_cy.use_convolution("direct"):
        assert using("winograd", convolve) == winograd
        with pytest.raises(ZeroDivisionError):
            using("winograd", lambda: 1 / 0)
        assert convolve() == direct
    assert convolve() == using("auto", convolve)


def test_each_thread_has_its_own_algorithm(convolve):
    all_inside = threading.Barrier(len(ALGORITHMS), timeout=60)

    def together():
        all_inside.wait()
        bits = convolve()
        all_inside.wait()
        return bits

    with ThreadPoolExecutor(len(ALGORITHMS)) as pool:
        results = list(pool.map(partial(using, function=together), ALGORITHMS))
    assert results == [using(algorithm, convolve) for algorithm in ALGORITHMS]


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match="algorithm is 'fft', expected one of auto, direct"):
        using("fft", int)
