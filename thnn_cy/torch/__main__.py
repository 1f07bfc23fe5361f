"""Runs a Python program with thnn_cy serving PyTorch's CPU operators."""

import argparse
import atexit
import os
import runpy
import sys

from . import enable, report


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
    if options.module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(name))
    runpy.run_path(name, run_name="__main__")


if __name__ == "__main__":
    main()
