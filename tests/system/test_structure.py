"""The native code and the tests keep to the rules of their layout."""

import contextlib
import re
import runpy
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from pprint import pformat
from types import SimpleNamespace
from unittest import mock

import pytest
from Cython.Compiler import Main
from support import ROOT

FOLDERS = ("generic", "include", "pyx")

C_COMMENT_OR_ATTRIBUTE = re.compile(r"/\*.*?\*/|//[^\n]*|__attribute__\(\(.*?\)\)(?=\s*;)", re.S)
# The name is that of a function pointer, a function type, or any other type, in that order.
DECLARATOR = r"(?:\(\*(\w+)\)|(\w+)\((?!\*)(?![^;\n]*\) \w+;)|(\w+)(?:\[.*\])?\s*(?:;|#|$))"
C_TYPE = re.compile(rf"\btypedef\s[^;]*?{DECLARATOR}|\b(?:struct|union|enum) (\w+) BODY")
# What stands in a `cdef extern` block is indented, and only declares a type of the C code.
CYTHON_TYPE = re.compile(
    r"^c(?:p|type)?def (?:packed )?(?:struct|union|enum|class|fused) (\w+)"
    rf"|^ctypedef .*?{DECLARATOR}",
    re.M,
)


def sources(*suffixes):
    paths = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path.relative_to(ROOT) for path in paths if path.suffix in suffixes)


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def c_types(text):
    """The types that C code defines outside its functions."""
    text, count = C_COMMENT_OR_ATTRIBUTE.sub("", text), 1
    while count:
        text, count = re.subn(r"\s*\{[^{}]*\}", " BODY", text)
    return {"".join(names) for names in C_TYPE.findall(text)}


def cython_types(text):
    return {"".join(names) for names in CYTHON_TYPE.findall(text)}


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    """The names of setup.py, and the `modules` that it expands, in a copy of the sources."""
    copy = tmp_path_factory.mktemp("sources")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder)
    with contextlib.chdir(copy), mock.patch.object(sys, "path", sys.path.copy()):
        names = runpy.run_path(str(ROOT / "setup.py"))
        yield SimpleNamespace(**names, modules=names["expand"].expand_modules())


def compiles_alone(path, setup):
    """Whether Cython translates a float32 module that holds only this file and its includes."""
    expand = setup.expand
    package = expand.EXPANDED / expand.PACKAGE / ("_core" if path.parts[0] == "pyx" else "_float")
    module = expand.expand_module(package / f"only_{path.parent.name}_{path.stem}.pyx", [path], [])
    result = Main.compile(
        str(module.path),
        full_module_name=setup.name_of(module),
        include_path=[".", str(expand.EXPANDED)],
        compiler_directives=setup.DIRECTIVES,
    )
    return result.num_errors == 0


@pytest.mark.slow
@pytest.mark.parametrize("path", sources(".pxi"), ids=str)
def test_a_pxi_compiles_with_only_what_it_cimports_and_includes(path, setup):
    assert compiles_alone(path, setup), "Cython's errors are in the captured output"


def test_a_pxi_that_borrows_a_name_is_found(setup, capsys):
    path = Path("generic/common/borrower.pxi")
    path.write_text("cdef int borrow() noexcept nogil:\n    return lent_by_the_includer()\n")
    assert not compiles_alone(path, setup)
    assert "lent_by_the_includer" in capsys.readouterr().err


def test_a_file_includes_only_from_its_own_folder():
    private = sources(".pxi")
    strays = [
        (str(path), name)
        for path in sources(".pxi", ".pyx", ".pxd")
        for name in re.findall(r"""^\s*include ["'](.+)["']""", read(path), re.M)
        if path.parent / name not in private
    ]
    assert not strays


def test_no_type_is_defined_twice():
    homes = defaultdict(set)
    for path in sources(".h", ".c"):
        # A build reads only one of the headers for the instruction sets.
        home = re.sub(r"simd/vec_(baseline|avx2|avx512)", "simd/vec_ISA", str(path))
        for name in c_types(read(path)):
            homes[name].add(home)
    for path in sources(".pxd", ".pyx", ".pxi"):
        # A module's .pxd declares the classes of its .pyx.
        for name in cython_types(read(path)):
            homes[name].add(re.sub(r"\.p(xd|yx)$", "", str(path)))
    repeated = {name: sorted(paths) for name, paths in homes.items() if len(paths) > 1}
    assert not repeated, pformat(repeated)


def test_each_form_of_type_definition_is_seen():
    c = """
        typedef struct { struct { int x; } inner; } A;  /* typedef int Comment; */
        typedef real B __attribute__((vector_size(16), aligned(sizeof(real))));
        typedef void (*C)(const A *a,
                          int n);
        typedef void D(const A *);
        typedef TENSOR_OF(float) E;
        typedef real F[4];
        enum G { ONE };
        enum { UNNAMED };
        static void function(struct Used *used) { typedef int Local; }
    """
    assert c_types(c) == set("ABCDEFG")
    cython = [
        "cdef struct A:",
        "ctypedef struct B:",
        "cdef class C(Base):",
        "cdef enum D:",
        "ctypedef long double E  # a comment",
        "ctypedef A (*F)(const void* job) noexcept nogil",
        "cdef enum:",
        'cdef extern from "header.h":',
        "    ctypedef struct Declared:",
    ]
    assert cython_types("\n".join(cython)) == set("ABCDEF")


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_each_c_helper_is_linked_into_one_module(dtype, setup):
    owners = {str(path): [] for path in sources(".c")}
    for module in setup.modules:
        for helper in setup.helpers_of(module, ["baseline"]):
            if helper.dtype == dtype:
                owners[str(helper.source)].append(setup.name_of(module))
    assert {path: names for path, names in owners.items() if len(names) != 1} == {}


def test_entry_points_lie_in_the_file_of_their_operator(setup):
    homes = defaultdict(list)
    for path in sources(".pxi", ".pyx"):
        for name in re.findall(r"^cdef [^(=\n]*?(\w+)\(", read(path), re.M):
            homes[name].append(str(path))
    functions = setup.expand.read_functions() + setup.expand.read_functions(internal=True)
    found = {function: homes[setup.expand.entry_point(function)] for function in functions}
    misplaced = {
        function.name: paths
        for function, paths in found.items()
        if paths != [f"generic/ops/{function.operator}.pxi"]
    }
    assert not misplaced, pformat(misplaced)


def test_no_test_module_imports_another():
    imports = re.compile(r"^\s*(?:from [\w.]+ import|from|import) (?:\w+\.)*test_\w+", re.M)
    assert not [path.name for path in ROOT.glob("tests/**/*.py") if imports.search(read(path))]
