"""What setup.py decides about the platform and the compiler.

Shell scripts round the real compiler stand in for the compilers of other platforms.
"""

import platform
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig

import pytest
from setuptools import Distribution
from setuptools.command.build_ext import customize_compiler, new_compiler
from support import ROOT

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="the stand-ins need a compiler for x86-64 Linux",
)

CC = sysconfig.get_config_var("CC")

NATIVE = f'{CC} "$@"'
ARM = f'{CC} -U__x86_64__ "$@"'
UNIVERSAL = f"{ARM} && {NATIVE}"


def refusing(*patterns):
    """A compiler that fails where its arguments match a pattern. It finds a libomp beside it."""
    tests = [f'echo " $* " | grep -qP -e "{pattern}" && exit 1' for pattern in patterns]
    return "\n".join([*tests, f'{CC} -L"$(dirname "$0")" "$@"'])


@pytest.fixture
def run_setup(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return lambda name: runpy.run_path(str(ROOT / "setup.py"), run_name=name)


@pytest.fixture
def build_with(run_setup, tmp_path):
    """Makes the build command, with a shell script for its compiler and linker."""

    def build(script):
        path = tmp_path / "compiler"
        path.write_text(script)
        command = run_setup("setup")["BuildExtensions"](Distribution())
        command.build_temp = str(tmp_path / "temp")
        command.compiler = new_compiler()
        customize_compiler(command.compiler)
        command.compiler.set_executables(
            compiler_so=["sh", str(path), "-fPIC"], linker_so=["sh", str(path), "-shared"]
        )
        return command

    return build


@pytest.mark.parametrize(
    ("name", "script", "isas"),
    [
        ("linux-x86_64", NATIVE, ["baseline", "avx2", "avx512"]),
        ("freebsd-14.1-amd64", NATIVE, ["baseline", "avx2", "avx512"]),
        ("macosx-11.0-universal2", NATIVE, ["baseline", "avx2", "avx512"]),
        ("macosx-11.0-universal2", UNIVERSAL, ["baseline"]),
        ("linux-x86_64", ARM, ["baseline"]),
    ],
    ids=["x86_64", "amd64", "half of universal2", "universal2", "cross-compiled"],
)
def test_the_kernel_tables_name_the_instruction_sets_that_are_built(
    name, script, isas, build_with, tmp_path, monkeypatch
):
    monkeypatch.setenv("_PYTHON_HOST_PLATFORM", name)
    command = build_with(script)
    assert list(command.choose_isas()) == isas

    source, expanded = tmp_path / "table.c", tmp_path / "table.i"
    source.write_text('#include "kernels.h"\nKERNEL_TABLE(int, sample)\n')
    command.compiler.preprocess(str(source), str(expanded), include_dirs=[str(ROOT / "include")])
    assert re.findall(r"& *sample_(\w+)", expanded.read_text()) == isas


BARE_FLAG = "(?<! -Xpreprocessor) -fopenmp "


@pytest.mark.usefixtures("_openmp")
@pytest.mark.parametrize(
    ("script", "compiling", "linking"),
    [
        (NATIVE, ["-fopenmp"], ["-fopenmp"]),
        (refusing(BARE_FLAG), ["-Xpreprocessor", "-fopenmp"], ["-lomp"]),
    ],
    ids=["GCC", "Apple Clang"],
)
def test_openmp_is_asked_for_as_the_compiler_spells_it(
    script, compiling, linking, build_with, tmp_path
):
    (tmp_path / "libomp.a").write_text("!<arch>\n")  # This is an empty archive.
    assert build_with(script).find_openmp() == (compiling, linking)


@pytest.mark.parametrize(
    "script", [refusing(" -fopenmp "), refusing(BARE_FLAG, " -lomp ")], ids=["flag", "library"]
)
def test_a_compiler_that_lacks_openmp_gets_a_warning_and_no_flags(script, build_with):
    command, warnings = build_with(script), []
    command.warn = warnings.append
    compiling, linking = command.find_openmp()
    assert ("-fopenmp" in compiling, linking) == (False, [])
    assert warnings == ["the compiler has no OpenMP, so thnn_cy will run on one thread"]


def test_windows_is_told_before_anything_is_written(run_setup, tmp_path, monkeypatch):
    run_setup("setup")  # Its imports must see the real platform.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match="cannot be built on Windows"):
        run_setup("__main__")
    assert not any(tmp_path.iterdir())


def files_read(command, flags, folder):
    """What the compiler lists for a file that needs stdio.h. A precompiled header follows `!`."""
    source = folder / "user.c"
    source.write_text('FILE *stream;\n#include "stdio.h"\n')  # Cython names Python.h again too.
    arguments = [*command.compiler.compiler_so, "-H", "-fsyntax-only", source, *flags]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stderr


def test_gcc_reads_the_precompiled_header(build_with, tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("needs GCC")
    command = build_with('CCACHE_DISABLE=1 gcc "$@"')
    flags = command.precompile("stdio.h", "sample", [])
    assert re.match(r"! .*/stdio\.h\.gch\n", files_read(command, flags, tmp_path))


@pytest.mark.parametrize(
    "script",
    [refusing(r"\.gch "), refusing("probe")],
    ids=["cannot be written", "cannot be used"],
)
def test_the_plain_header_serves_if_precompiling_fails(script, build_with, tmp_path):
    command = build_with(script)
    listed = files_read(command, command.precompile("stdio.h", "sample", []), tmp_path)
    assert ".gch" not in listed


def test_other_settings_discard_the_precompiled_headers(build_with, tmp_path):
    command = build_with(NATIVE)
    command.extensions = []
    command.rebuild_if_changed("-O2")
    command.precompile("stdio.h", "sample", [])
    command.rebuild_if_changed("-O2")
    assert list(tmp_path.rglob("*.gch"))
    command.rebuild_if_changed("-O1")
    assert not list(tmp_path.rglob("*.gch"))


def test_a_walk_of_dependencies_ends_at_a_circle(run_setup):
    needs = {"a": ["b", "c", "b"], "b": ["c", "d"], "c": ["a"], "d": [], "unused": ["a"]}
    assert run_setup("setup")["expand"].with_needs(["a"], needs.get) == list("abcd")
