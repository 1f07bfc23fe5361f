"""Reads a container's CPU quota from Linux's control groups."""

import math
import os


def words_in(*parts: str) -> list[str]:
    try:
        with open(os.path.join(*parts), "rb") as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []


def cpu_quota(root: str = "/") -> int | None:
    """The whole CPUs that cover the tightest quota on this process, or None if it has none."""
    limits = []
    for line in words_in(root, "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = [name for name in group.split("/") if name]
        for depth in range(len(names) + 1):
            folder = os.path.join(root, "sys/fs/cgroup", controllers, *names[:depth])
            if controllers:  # version 1
                words = words_in(folder, "cpu.cfs_quota_us") + words_in(folder, "cpu.cfs_period_us")
            else:
                words = words_in(folder, "cpu.max")
            if len(words) == 2 and words[0].isdigit():  # "max" and "-1" mean no quota
                limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=None)
