"""The memory and the cores that this process may use, which a container or a scheduler can cap."""

import functools
import math
import os
from pathlib import Path, PurePosixPath

import psutil

from imedrl_jax.common.errors import InputError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory() -> float:
    """The bytes that a job may plan on: most of the least of all the limits."""
    limits = [psutil.virtual_memory().total]
    limits += [x for (x,) in _quotas("memory", "memory.max", "memory.limit_in_bytes")]
    if hasattr(process := psutil.Process(), "rlimit"):
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(limit - taken)
    return 0.8 * min(limits)


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shares = _quotas("cpu", "cpu.max", "cpu.cfs_quota_us cpu.cfs_period_us")
    return min([count or 1, *(math.ceil(time / period) for time, period in shares)])


def refuse_beyond(needed: float, what: str, fix: str, room: float | None = None) -> None:
    """Raise if `what` needs more bytes than the `room`, by default the host's."""
    if needed > (room := memory() if room is None else room):
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and the limit for this "
            f"process is {room / 1e9:,.1f} GB. {fix}"
        )


@functools.cache
def _quotas(controller: str, files: str, files_of_version_1: str) -> list[list[int]]:
    """The numbers in some files, for each of Linux's control groups that limits this process."""
    found = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, group = _GROUPS / (controllers and controller), PurePosixPath(own.lstrip("/"))
        for folder in group, *group.parents:
            paths = [
                root / folder / x for x in ((controllers and files_of_version_1) or files).split()
            ]
            words = [
                x for path in paths if os.access(path, os.R_OK) for x in path.read_text().split()
            ]
            if words and all(map(str.isdigit, words)):
                found.append(list(map(int, words)))
    return found
