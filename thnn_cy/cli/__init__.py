"""The thnn-cy command. A subcommand is a module with `add_options` and `run`."""

import io
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout

from .._workloads.host import host
from . import common, convert, run, scaling, show


def info(options: Namespace) -> None:
    for name, value in host().items():
        print(f"{name}: {value}")


@contextmanager
def checked_output() -> Iterator[None]:
    """Makes the block raise unless all that it prints reaches standard output."""
    stream = sys.stdout
    if stream is None:
        raise ValueError("standard output is closed")
    with ExitStack() as stack:
        if sys.stdout is sys.__stdout__:
            # Python's own stream ignores short writes when it is unbuffered. Otherwise it keeps
            # what it could not write, and fails again at exit.
            stream.flush()
            stream = stack.enter_context(
                open(stream.fileno(), "w", buffering=1, encoding=stream.encoding, closefd=False)
            )
            stack.enter_context(redirect_stdout(stream))
        if isinstance(stream, io.TextIOWrapper):  # Labels and file names may not suit the locale.
            stream.reconfigure(errors="backslashreplace")
        yield
        stream.flush()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser("thnn-cy", description="Runs ONNX and Torch7 networks on the CPU.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    about = "print the version, instruction set and threads"
    commands.add_parser("info", help=about, description=about).set_defaults(run=info)
    for name, command, about in (
        ("scaling", scaling, "time the operators on 1 to N threads"),
        ("show", show, "describe a saved network, and time its steps"),
        ("run", run, "run a saved network on images or arrays"),
        ("convert", convert, "write a Torch7 network as an ONNX model"),
    ):
        subparser = commands.add_parser(name, help=about, description=command.__doc__)
        command.add_options(subparser)
        subparser.set_defaults(run=command.run)

    try:
        with checked_output():
            options = parser.parse_args(arguments)
            options.run(options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (OSError, ValueError, MemoryError) as error:
        parser.exit(1, f"thnn-cy: {common.explained(error)}\n")
    return 0
