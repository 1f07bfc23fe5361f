"""How much more memory this process can use."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from .._quota import read

# For each version of Linux's control groups: the files that hold the limit and the usage, and the
# prefix of the statistics that include the groups below.
CGROUP_V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
CGROUP_V2 = "memory.max", "memory.current", ""


def figure(text: str, name: str) -> int | None:
    """The bytes that a line such as "VmSize: 120 kB" gives."""
    found = re.search(rf"^{name}:?\s+(\d+)( kB)?", text, re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else None


def left_in_containers(root: str) -> Iterator[int]:
    """Cached files count as used, but the system drops them when it needs the room."""
    for line in read(root, "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file, usage_file, prefix = CGROUP_V1 if controllers else CGROUP_V2
        for path in Path(group), *Path(group).parents:
            folder = f"{root}/sys/fs/cgroup/{controllers}/{path}"
            if (limit := read(folder, limit_file).strip()).isdigit():  # "max" means no limit.
                statistics = read(folder, "memory.stat")
                cached = (figure(statistics, f"{prefix}{x}active_file") or 0 for x in ("", "in"))
                yield int(limit) - int(read(folder, usage_file) or 0) + sum(cached)


def left_under_ulimits(root: str) -> Iterator[int]:
    limits, status = read(root, "proc/self/limits"), read(root, "proc/self/status")
    for name, used in ("Max address space", "VmSize"), ("Max data size", "VmData"):
        if (limit := figure(limits, name)) is not None:
            yield limit - (figure(status, used) or 0)


def available_memory(root: str = "/") -> float:
    """The bytes that the tightest limit leaves, or infinity on a system that does not say."""
    machine = figure(read(root, "proc/meminfo"), "MemAvailable")
    limits = [*left_in_containers(root), *left_under_ulimits(root)]
    return max(min([math.inf if machine is None else machine, *limits]), 0)
