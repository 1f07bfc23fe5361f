"""Keeps one measurement from disturbing the next. Both sides use this."""

import ctypes
import platform
import re
import time
from contextlib import suppress
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
TICK = 0.005  # The kernel accounts for other threads' time only every 4 ms.


def runnable_threads() -> int:
    """Counts this process's threads that have a core or wait for one. Only Linux tells."""
    count = 0
    for status in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # The thread may have ended.
            count += status.read_text().rpartition(") ")[2].startswith("R")
    return count


def settle() -> None:
    """Waits until this process's idle threads have stopped spinning."""
    for _ in range(400):
        before = time.process_time()
        time.sleep(TICK)
        # On a busy machine, a thread that spins may get no time for a while.
        if time.process_time() - before < TICK / 10 and runnable_threads() <= 1:
            return


def peak_memory() -> int:
    """The most bytes that this process has had resident, or 0 on a system other than Linux."""
    with suppress(OSError):
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    return 0


def reset_peak_memory() -> int:
    """Lowers the peak to what is resident, and returns it."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return peak_memory()


def mallopt(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """Has glibc unmap every large array that is freed, so that it no longer counts as resident."""
    mallopt(M_MMAP_THRESHOLD, 128 << 10)


def keep_freed_memory() -> None:
    """Has glibc reuse freed memory, as the allocators that PyTorch recommends do.

    By default a large array gets fresh pages or old ones, depending on what the process did before,
    and the page faults can triple the time of a peer that has large temporaries.
    """
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)
