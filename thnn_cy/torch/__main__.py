"""Runs a Python program with thnn_cy serving PyTorch's CPU operators."""

import argparse
import atexit
import builtins
import io
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from . import enable, report


def run(name: str, is_module: bool) -> None:
    """Runs a program as `python` would.

    runpy's public functions take `__main__` away when its last line has run, and then its threads
    and exit handlers could not pickle its classes.
    """
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    run_as_main = vars(runpy)["_run_module_as_main"]  # The interpreter calls it for `-m`.
    if is_module:
        run_as_main(name)
        return
    path = os.path.join(os.getcwd(), name)
    if not sys.flags.safe_path:
        del sys.path[0]  # It is the working directory.
    if pkgutil.get_importer(path):  # A folder or a zip file.
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module.__file__, module.__loader__ = path, SourceFileLoader("__main__", path)
    with io.open_code(path) as file:
        source = file.read()
    exec(pkgutil.read_code(io.BytesIO(source)) or compile(source, path, "exec"), vars(module))


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m thnn_cy.torch",
        usage="%(prog)s [--report] (SCRIPT | -m MODULE) [ARGS ...]",
        description=__doc__,
    )
    add = parser.add_argument
    add("--report", action="store_true", help="at exit, tell which calls were served")
    add("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    add("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    options = parser.parse_args()
    if not options.program:
        parser.error("expected a script, or -m and a module")
    name = options.program[0]
    if not options.module and not os.path.exists(name):
        parser.error(f"cannot find the script {name}")
    if options.report:
        atexit.register(lambda: print(report(), file=sys.stderr))
    sys.argv = options.program
    enable()
    run(name, options.module)


if __name__ == "__main__":
    main()
