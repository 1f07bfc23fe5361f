"""The contestants of the mode `models`, ours among them. Each runs in a process of its own.

A module has a function `(model, threads)` for each of its library's ways to load a model. That
returns a `Call`, which goes from NumPy arrays to NumPy arrays, in the file's layout and order.
A module whose library needs its own format also has `convert(model)`, which is not timed.
"""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import Array

Call = Callable[[dict[str, Array]], Sequence[Array]]


def run_converter(command: Sequence[object], product: Path) -> None:
    """Runs the command in the product's folder, unless the log of an earlier run is there."""
    log = product.with_name(f"{product.name}.log")
    if not log.exists():
        done = subprocess.run(
            list(map(str, command)),
            cwd=product.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        log.write_bytes(done.stdout + b"\nExit status: %d\n" % done.returncode)
    if not product.exists():
        raise RuntimeError(f"its converter failed: see {log}")
