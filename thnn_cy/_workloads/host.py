"""Describes the machine that figures come from."""

import platform
from contextlib import suppress

import numpy as np

import thnn_cy


def processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def host() -> dict[str, str | int]:
    return {
        "version": thnn_cy.__version__,
        "instruction set": thnn_cy.get_isa(),
        "threads": thnn_cy.get_num_threads(),
        "processor": processor(),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
