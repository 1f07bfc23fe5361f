"""Compiles extension modules against the installed thnn_cy, and calls its C API through one."""

import importlib.util
import shlex
import subprocess
import sysconfig
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import thnn_cy
from support.calls import REALS, RETURNED, named, options, parameters
from support.processes import run_python
from thnn_cy._functions import FUNCTIONS

OK, NEEDS_OUTPUT, VALUE_ERROR, INDEX_ERROR, MEMORY_ERROR, IMPORT_ERROR = 0, 1, -1, -2, -3, -4
AUTO = -(2**63)
INCLUDES = [f"-I{thnn_cy.get_include()}", f"-I{sysconfig.get_path('include')}"]
STRICT = ("-Wall", "-Wextra", "-Werror")


def compile_module(*sources, flags=STRICT):
    """Returns the library, which lies beside the first source and has its name."""
    library = sources[0].with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
    compiler = shlex.split(" ".join(sysconfig.get_config_vars("LDSHARED", "CCSHARED")))
    subprocess.run([*compiler, *flags, *INCLUDES, *sources, "-o", library], check=True)
    return library


def compile_cython(source):
    run_python("-m", "cython", "-3", source)
    return compile_module(source.with_suffix(".c"), flags=())


def load(library):
    spec = importlib.util.spec_from_file_location(library.name.partition(".")[0], library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def typed_calls():
    """The source of caller.c's call_by_name."""
    members = {"int": "{}.integer", "bool": "{}.integer", "real": "{}.number"}
    lines = []
    for name, function in FUNCTIONS.items():
        values = {
            key: members.get(kind, "(void *){}.pointer").format(f"values[{i}]")
            for i, (key, kind, _) in enumerate(function.parameters)
        }
        settings = "".join(f"options.{key} = {values.pop(key)}; " for key in options(name))
        given, operator = ", ".join(values.values()), name.partition("_")[0]
        for typed in (f"THNN_Float{name}", f"THNN_Double{name}"):
            lines.append(f'if (!strcmp(name, "{typed}")) return {typed}(state, {given});')
            if settings:
                lines += [
                    f'if (!strcmp(name, "{typed}_with")) {{',
                    f"THNN_{operator}_Options options = THNN_{operator}_defaults(); {settings}",
                    f"return {typed}_with(state, {given}, &options); }}",
                ]
    head = "int call_by_name(const char *name, THNNState *state, THNN_Argument *values) {"
    return "\n".join(["#include <thnn_cy.h>", head, *lines, "abort(); }"])


def new_caller():
    """The module of caller.c, before it has imported the API."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "caller.c")
        source.write_text(typed_calls())
        return load(compile_module(source, Path(__file__).with_name("caller.c")))


@cache
def connected_caller():
    module = new_caller()
    module.import_api()
    return module


class Reply(NamedTuple):
    status: int
    message: str
    shapes: dict


def call_in_c(name, values, dtype, state=(0, 0), caller=None):
    """One call. A tensor is an array, (address, shape) or None; `state` is None for NULL.

    It goes to the function's variant with options if `values` has any.
    """
    given, with_options = [], not values.keys().isdisjoint(options(name))
    declared = FUNCTIONS[name].parameters if with_options else parameters(name)
    values = options(name) | values
    for key, kind, _ in declared:
        value = values[key]
        if isinstance(value, np.ndarray):
            value = (value.ctypes.data, value.shape)
        elif value is None and kind == "int":
            value = AUTO
        given.append(float(value) if kind == "real" else value)
    typed = f"THNN_{'Float' if dtype == np.float32 else 'Double'}{name}{'_with' * with_options}"
    status, message, shapes = (caller or connected_caller()).call(typed, given, state)
    return Reply(status, message, dict(zip((each[0] for each in declared), shapes, strict=True)))


def c_function(name, dtype, state=(0, 0)):
    """Behaves as the Python function does, and so asks for its missing outputs' shapes first."""

    def function(**values):
        missing = [key for key in named(name, *RETURNED) if values[key] is None]
        if missing:
            reply = call_in_c(name, values | dict.fromkeys(missing, (0, ())), dtype, state)
            assert reply.status == NEEDS_OUTPUT, reply.message
            for key in missing:
                if reply.shapes[key] is None:
                    continue
                element = dtype if key in named(name, *REALS) else np.int64
                values[key] = np.full(reply.shapes[key], -77, element)
        unused = {key: (0, ()) for key in missing if values[key] is None}
        reply = call_in_c(name, values | unused, dtype, state)
        assert (reply.status, reply.message) == (OK, ""), reply.message
        results = tuple(values[key] for key in named(name, *RETURNED))
        return results if len(results) > 1 else results[0] if results else None

    return function
