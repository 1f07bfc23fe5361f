"""Reads a container's CPU quota from Linux's control groups."""

import math
import os
from itertools import product


def read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def cpu_quota(root: str = "/") -> int | None:
    """The whole CPUs that cover the tightest quota on this process, or None if it has none."""
    limits = []
    for line in read(root, "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")  # version 2 has none
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = [name for name in group.split("/") if name]
        # A mount's name need not list the controllers in the kernel's order.
        mounts = {controllers, "cpu", "cpu,cpuacct", "cpuacct,cpu"} if controllers else {""}
        for mount, depth in product(mounts, range(len(names) + 1)):
            folder = os.path.join(root, "sys/fs/cgroup", mount, *names[:depth])
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = [word for file in files for word in read(folder, file).split()]
            if len(words) == 2 and words[0].isdigit():  # "max" and "-1" mean no quota
                limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=None)
