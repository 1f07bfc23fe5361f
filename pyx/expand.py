"""Writes the generated files: the Cython modules of each dtype, and the interfaces."""

from pathlib import Path

import jinja2
from table import read_functions

DTYPES = ("float", "double")
EXPANDED = Path("build/expanded")
PACKAGE = Path("thnn_cy")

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


def cython_sources(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).iterdir() if path.suffix in (".pyx", ".pxd"))


def expand_modules() -> list[Path]:
    """Lays out EXPANDED as a package: pyx/ becomes _core, and generic/ _float and _double.

    Returns the modules to compile.
    """
    functions, files = read_functions() + read_functions(internal=True), {}
    for package in ("", "_core", *(f"_{dtype}" for dtype in DTYPES)):
        write(EXPANDED / PACKAGE / package / "__init__.pxd", "")
    for source in cython_sources("pyx"):
        files[EXPANDED / PACKAGE / "_core" / source.name] = source.read_text(encoding="utf-8")
    for source in cython_sources("generic"):
        own = [function for function in functions if f"{function.template}.pyx" == source.name]
        # A module sees what its .pxd declares, so only one of the two takes the prelude.
        prelude = source.suffix == ".pxd" or not source.with_suffix(".pxd").exists()
        for dtype in DTYPES:
            files[EXPANDED / PACKAGE / f"_{dtype}" / source.name] = render(
                "module.pyx", source=source, dtype=dtype, functions=own, prelude=prelude
            )
    for path, text in files.items():
        write(path, text)
    return [path for path in files if path.suffix == ".pyx"]


def write_interfaces() -> None:
    functions = read_functions()
    for target in ("_functions.py", "_functions.pyi", "capi.pxd", "include/thnn_cy.h"):
        write(PACKAGE / target, render(Path(target).name, functions=functions))
    for suffix in ("py", "pyi"):
        text = render(f"_functions.{suffix}", functions=read_functions(internal=True))
        write(PACKAGE / f"_internal.{suffix}", text)
    types = Path("include/thnn_cy_types.h")
    write(PACKAGE / types, types.read_text(encoding="utf-8"))


if __name__ == "__main__":
    print(render("reference.md", functions=read_functions()), end="")
