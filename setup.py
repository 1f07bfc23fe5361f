"""Expands the templates and compiles them. The metadata is in pyproject.toml.

THNN_CY_EMULATE_AVX512=1 builds the AVX-512 kernels from AVX2 instructions through SIMDe, so that
a CPU without AVX-512 can test them. THNN_CY_SANITIZE=1 is the build of `make sanitize`.
"""

import gc
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

sys.path.insert(0, str(Path(__file__).with_name("pyx")))
import expand

JOBS = os.cpu_count() or 1
FLAGS = ["-O2", "-g0", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
DTYPE_FLAGS = {None: [], "float": [], "double": ["-DTHNN_DOUBLE"]}
# The check of indentation is slow on Cython's long files, and a wheel compresses strings better.
MODULE_FLAGS = ["-Wno-unused-function", "-Wno-misleading-indentation"]
MODULE_FLAGS += ["-DCYTHON_COMPRESS_STRINGS=0", "-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
MODULE_FLAGS += ["-DPY_SSIZE_T_CLEAN"]  # Python.h is included before Cython can define this.
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}

# -fno-wrapv undoes Python's flag: a size that wraps round is a fault even where C defines it.
# The other flags shorten the build. AddressSanitizer covers the three checks that are left out.
SANITIZERS = []
if os.environ.get("THNN_CY_SANITIZE"):
    SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow"]
    FLAGS += [*SANITIZERS, "-fno-wrapv", "-g1", "-O1", "-Wno-maybe-uninitialized"]
    FLAGS += ["-fno-sanitize=null,object-size,pointer-overflow"]
    FLAGS += ["--param=asan-instrumentation-with-call-threshold=0"]

AVX2 = ["-mavx2", "-mfma"]
# With its generic tuning, GCC loads 512-bit operands several times and copies them through the
# stack. The code that it makes for Intel's CPUs is faster on AMD's too.
AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mtune=skylake-avx512"]
if os.environ.get("THNN_CY_EMULATE_AVX512"):
    AVX512 = ["-Wno-psabi", "-O1"]  # With SIMDe, -O2 takes over twice as long to compile.
    FLAGS.append("-DTHNN_EMULATE_AVX512")


class OpenMP(NamedTuple):
    """The flags that turn OpenMP on."""

    compiling: Sequence[str]
    linking: Sequence[str]


# The second spelling is Apple Clang's.
OPENMP = [OpenMP(["-fopenmp"], ["-fopenmp"]), OpenMP(["-Xpreprocessor", "-fopenmp"], ["-lomp"])]
# Cython sets some variables for its OpenMP pragmas alone.
NO_OPENMP = OpenMP(["-Wno-unused-but-set-variable"], [])

DECLARATIONS = {
    path.stem: path for pattern in ("pyx/*.pxd", "generic/*/*.pxd") for path in Path().glob(pattern)
}


def headers_named(source: Path) -> list[Path]:
    """The project's headers that a C or Cython file names itself."""
    names = re.findall(r'(?:#include|extern from) "([\w/.]+)"', source.read_text(encoding="utf-8"))
    return [path for name in names if (path := Path("include", name)).is_file()]


def declarations_named(source: Path) -> list[Path]:
    """The .pxd files that a Cython file sees: its own, and those that it cimports."""
    names = re.findall(r"\.(\w+) cimport", source.read_text(encoding="utf-8"))
    return [DECLARATIONS[name] for name in (source.stem, *names) if name in DECLARATIONS]


class Helper(NamedTuple):
    """One compilation of a C helper."""

    source: Path
    dtype: str | None
    isa: str


def helpers_of(module: expand.Module, isas: Iterable[str]) -> list[Helper]:
    """A helper NAME.c is linked into the one module whose own files name NAME.h.

    Other modules reach its kernels through that module's .pxd.
    """
    own = [*module.sources, *(source.with_suffix(".pxd") for source in module.sources)]
    headers = {header for source in own if source.exists() for header in headers_named(source)}
    sources = sorted(header.with_suffix(".c") for header in headers)
    return [Helper(path, module.dtype, isa) for path in sources if path.exists() for isa in isas]


def name_of(module: expand.Module) -> str:
    return ".".join(module.path.relative_to(expand.EXPANDED).with_suffix("").parts)


@cache
def expanded_modules() -> dict[str, expand.Module]:
    """Expands the templates, and returns the modules by name."""
    return {name_of(module): module for module in expand.expand_modules()}


def extension_for(module: expand.Module) -> Extension:
    files = expand.with_needs(module.sources, declarations_named)
    headers = set(expand.with_needs(files, headers_named)) - set(files)
    return Extension(
        name_of(module),
        [str(module.path)],
        depends=sorted(map(str, headers)),
        include_dirs=["include", np.get_include()],
        extra_compile_args=DTYPE_FLAGS[module.dtype],
        libraries=["m"],
    )


class BuildExtensions(build_ext):
    """Compiles each C helper once per dtype and instruction set, and then the modules."""

    def finalize_options(self) -> None:
        super().finalize_options()
        # A wheel is stripped, while a build in place keeps its symbols for profilers. That has
        # folders of its own, which also keep pip from starting afresh in a temporary one.
        self.stripping = [] if self.inplace else ["-s"]
        if self.inplace:
            tag = f"{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
            self.build_lib, self.build_temp = (
                f"build/inplace/lib.{tag}",
                f"build/inplace/temp.{tag}",
            )

    def can_build(
        self, code: str, compiling: Sequence[str] = (), linking: Sequence[str] = ()
    ) -> bool:
        """Tries the commands that build the modules, and hides their error messages."""
        with TemporaryDirectory() as folder:
            source, target, library = (Path(folder, f"probe.{end}") for end in ("c", "o", "so"))
            source.write_text(code, encoding="utf-8")
            commands = [
                [*self.compiler.compiler_so, "-c", source, "-o", target, *compiling],
                [*self.compiler.linker_so, target, "-o", library, *linking],
            ]
            return all(
                subprocess.run(command, capture_output=True).returncode == 0 for command in commands
            )

    def find_openmp(self) -> OpenMP:
        code = "#include <omp.h>\nint probe(void) { return _OPENMP + omp_get_thread_num(); }\n"
        for openmp in OPENMP:
            if self.can_build(code, *openmp):
                return openmp
        self.warn("the compiler has no OpenMP, so thnn_cy will run on one thread")
        return NO_OPENMP

    def choose_isas(self) -> dict[str, list[str]]:
        """Returns the flags of each instruction set to build, and tells the C code the choice.

        Only the compiler knows its target. A universal build for macOS compiles each file for
        Arm too, so it gets the baseline alone.
        """
        isas = {"baseline": ["-DTHNN_VECTOR_BYTES=16"]}
        if self.can_build("#ifndef __x86_64__\n#error\n#endif\nint probe;\n"):
            self.compiler.define_macro("THNN_AVX_KERNELS")
            isas["avx2"] = ["-DTHNN_VECTOR_BYTES=32", *AVX2]
            isas["avx512"] = ["-DTHNN_VECTOR_BYTES=64", *AVX2, *AVX512]
            if SANITIZERS:  # At -O1, GCC 12 crashes on 64-bit comparisons, which SSE2 lacks.
                isas["baseline"].append("-msse4.2")
        return isas

    def rebuild_if_changed(self, *settings: object) -> None:
        """Timestamps do not show a change of compiler or flags."""
        record = Path(self.build_temp, "settings.txt")
        if record.exists() and record.read_text(encoding="utf-8") != repr(settings):
            shutil.rmtree(self.build_temp)
            for extension in self.extensions:
                Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
        expand.write(record, repr(settings))

    def precompile(self, header: str, name: str, flags: Sequence[str]) -> list[str]:
        """Returns the flags that include a system header, precompiled if the compiler can use that.

        GCC takes HEADER.gch for HEADER if it comes first on the search path and suits the flags.
        Clang, which parses quickly, overlooks it. So does ccache, whose caching is not affected.
        """
        folder = Path(self.build_temp, "precompiled", name)
        source, target = folder / header, folder / f"{header}.gch"
        including = ["-iquote", str(folder), "-include", header]
        if not source.exists():
            expand.write(source, f"#include <{header}>\n")
            flags = [*flags, *(f"-I{path}" for path in self.compiler.include_dirs)]
            command = [*self.compiler.compiler_so, *flags, "-c", source, "-o", target]
            subprocess.run(command, capture_output=True)
            if not self.can_build("int probe;\n", [*flags, *including]):
                target.unlink(missing_ok=True)
        return including

    def compile_helper(self, helper: Helper, flags: Sequence[str]) -> str:
        source, dtype, isa = helper
        folder = str(Path(self.build_temp, f"{dtype}_{isa}"))
        (target,) = self.compiler.object_filenames([str(source)], output_dir=folder)
        if self.force or newer_group(expand.with_needs([source], headers_named), target):
            flags = [f"-DTHNN_ISA={isa}", *DTYPE_FLAGS[dtype], *flags]
            self.compiler.compile(
                [str(source)], folder, include_dirs=["include"], extra_postargs=flags
            )
        return str(target)

    def compile_helpers(
        self, helpers: Sequence[Helper], isas: dict[str, list[str]]
    ) -> dict[Helper, str]:
        """Returns the object file of each helper."""
        flags = {isa: [*FLAGS, *isas[isa]] for isa in isas}
        for isa in isas.keys() - {"baseline"}:
            flags[isa] += self.precompile("immintrin.h", isa, flags[isa])
        with ThreadPoolExecutor(JOBS) as pool:
            objects = pool.map(self.compile_helper, helpers, [flags[h.isa] for h in helpers])
            return dict(zip(helpers, objects, strict=True))

    def build_extensions(self) -> None:
        gc.set_threshold(100_000)  # Cython spends a tenth of its time on collections otherwise.
        translated = cythonize(
            self.extensions,
            include_path=[".", str(expand.EXPANDED)],
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        )
        sources = {extension.name: extension.sources for extension in translated}
        openmp, isas = self.find_openmp(), self.choose_isas()
        flags = [*FLAGS, *MODULE_FLAGS, *openmp.compiling]
        linking = [*openmp.linking, *SANITIZERS, *self.stripping]
        compiler = self.compiler
        self.rebuild_if_changed(compiler.compiler_so, compiler.include_dirs, flags, linking, isas)
        linked = {name: helpers_of(module, isas) for name, module in expanded_modules().items()}
        objects = self.compile_helpers(sorted(set().union(*linked.values())), isas)
        flags += self.precompile("Python.h", "modules", flags)
        for extension in self.extensions:
            extension.sources = sources[extension.name]
            extension.extra_compile_args = [*flags, *extension.extra_compile_args]
            extension.extra_link_args = linking
            extension.extra_objects = [objects[helper] for helper in linked[extension.name]]
            extension.depends += extension.extra_objects
        self.parallel = JOBS
        super().build_extensions()


if __name__ == "__main__":
    if sys.platform == "win32":
        sys.exit("thnn_cy cannot be built on Windows, as it needs POSIX and GCC or Clang. Use WSL.")
    expand.write_interfaces()
    setup(
        cmdclass={"build_ext": BuildExtensions},
        ext_modules=[extension_for(module) for module in expanded_modules().values()],
    )
