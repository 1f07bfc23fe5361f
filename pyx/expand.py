"""Writes the generated files: the Cython modules of each dtype, and the interfaces."""

import re
from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import jinja2
from table import Family, Function, options_by_operator, read_families, read_functions

DTYPES = ("float", "double")
EXPANDED = Path("build/expanded")
PACKAGE = Path("thnn_cy")
INCLUDE = re.compile(r'^include "(.+)"$', re.MULTILINE)

ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    lstrip_blocks=True,
    trim_blocks=True,
)


def write(path: Path, text: str) -> None:
    """Leaves an unchanged file alone, so that what depends on it is not rebuilt."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def render(template: str, **values: object) -> str:
    return ENVIRONMENT.get_template(f"{template}.jinja").render(values)


class Module(NamedTuple):
    """One extension module: the file to compile, and the sources that went into it."""

    path: Path
    sources: list[Path]

    @property
    def dtype(self) -> str | None:
        """The element type, or None for a module of _core."""
        name = self.path.parent.name.lstrip("_")
        return name if name in DTYPES else None


def with_needs(sources: Iterable[Path], needs_of: Callable[[Path], list[Path]]) -> list[Path]:
    """The sources and all that they need, directly or not, each once."""
    found = list(dict.fromkeys(sources))
    for source in found:
        found += [path for path in dict.fromkeys(needs_of(source)) if path not in found]
    return found


def files_included(source: Path) -> list[Path]:
    return [source.with_name(name) for name in INCLUDE.findall(source.read_text(encoding="utf-8"))]


def with_includes(sources: Iterable[Path]) -> list[Path]:
    """The sources and all that they include, each once, and after whatever it needs."""
    needs = {source: files_included(source) for source in with_needs(sources, files_included)}
    return list(TopologicalSorter(needs).static_order())


def source_of(function: Function) -> Path:
    return Path("generic/ops", f"{function.operator}.pxi")


def entry_point(function: Function) -> str:
    """The cdef function that serves it: its own, or else its operator's."""
    text = source_of(function).read_text(encoding="utf-8")
    for name in (function.name, function.operator):
        if f"\ncdef void {name}(" in text:
            return name
    raise ValueError(f"{source_of(function)} has no entry point for {function.name}")


def expand_module(path: Path, sources: Iterable[Path], family: Family | None = None) -> Module:
    """Cython has no include guards, so the module includes copies with those lines left blank."""
    module = Module(path, with_includes(sources))
    for source in module.sources:
        write(EXPANDED / source, INCLUDE.sub("", source.read_text(encoding="utf-8")))
    included = [EXPANDED / source for source in module.sources]
    values = {"sources": included, "dtype": module.dtype, "family": family}
    write(path, render("module.pyx", **values, entry_point=entry_point))
    return module


def expand_modules() -> list[Module]:
    """Lays out EXPANDED as a package: pyx/ becomes _core, and generic/ _float and _double.

    Each .pyx is a module. So are the entry points of each family in the signature table.
    """
    families, modules = read_families(), []
    roots = {"_core": "pyx/*", **{f"_{dtype}": "generic/*/*" for dtype in DTYPES}}
    write(EXPANDED / PACKAGE / "__init__.pxd", "")
    for package, pattern in roots.items():
        folder = EXPANDED / PACKAGE / package
        write(folder / "__init__.pxd", "")
        for declarations in Path().glob(f"{pattern}.pxd"):
            write(folder / declarations.name, declarations.read_text(encoding="utf-8"))
        for source in sorted(Path().glob(f"{pattern}.pyx")):
            modules.append(expand_module(folder / source.name, [source]))
        if package != "_core":
            write(folder / "dtype.pxd", f"ctypedef {package[1:]} real\n")
            write(folder / "calls.pxd", render("calls.pxd", families=families))
            for family in families:
                path = folder / f"{family.functions[0].module}.pyx"
                modules.append(expand_module(path, map(source_of, family.functions), family))
    return modules


def write_interfaces() -> None:
    functions = read_functions()
    options = options_by_operator(functions)
    for target in ("_functions.py", "_functions.pyi", "capi.pxd", "include/thnn_cy.h"):
        write(PACKAGE / target, render(Path(target).name, functions=functions, options=options))
    for suffix in ("py", "pyi"):
        text = render(f"_functions.{suffix}", functions=read_functions(internal=True))
        write(PACKAGE / f"_internal.{suffix}", text)
    types = Path("include/thnn_cy_types.h")
    write(PACKAGE / types, types.read_text(encoding="utf-8"))


if __name__ == "__main__":
    print(render("reference.md", functions=read_functions()), end="")
