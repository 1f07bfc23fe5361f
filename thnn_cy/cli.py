"""The thnn-cy command."""

import io
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from . import _scaling
from ._commands import run, show
from ._workloads.host import host


def info(options: Namespace) -> None:
    for name, value in host().items():
        print(f"{name}: {value}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser("thnn-cy", description="Torch7's THNN kernels for NumPy arrays.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    about = "print the version, instruction set and threads"
    commands.add_parser("info", help=about, description=about).set_defaults(run=info)
    scaling = commands.add_parser(
        "scaling", help="time the operators on 1 to N threads", description=_scaling.__doc__
    )
    _scaling.add_options(scaling)
    scaling.set_defaults(run=_scaling.run)
    for name, command, about in (
        ("show", show, "print a saved network's layers"),
        ("run", run, "run a saved network on images or arrays"),
    ):
        subparser = commands.add_parser(name, help=about, description=command.__doc__)
        command.add_options(subparser)
        subparser.set_defaults(run=command.run)

    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels and file names may not suit the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more at exit.
        return 141
    except (OSError, ValueError, MemoryError) as error:
        parser.exit(1, f"thnn-cy: {error}\n")
    return 0
