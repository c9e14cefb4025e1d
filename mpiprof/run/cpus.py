"""How many cores this process may use."""

import contextlib
import math
import os
from pathlib import Path

_MOST_ON_A_SHARED_HOST = 8


def allowed_core_numbers() -> set[int]:
    """Return the cores that this process may be scheduled on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def allowed_cores() -> int:
    """Return the number of cores that this process may be scheduled on."""
    return len(allowed_core_numbers())


def fair_cores() -> int:
    """Return the number of cores that this process should use.

    Where nothing restricts the process, the host is probably a login node, whose cores are everybody's.
    """
    cores = allowed_cores()
    quota = _cpu_quota()
    if quota is not None:
        return min(cores, math.ceil(quota))
    cores_are_reserved = cores < (os.cpu_count() or 1) or "SLURMD_NODENAME" in os.environ
    return cores if cores_are_reserved else min(cores, _MOST_ON_A_SHARED_HOST)


def _cpu_quota(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float | None:
    """Return the smallest CPU quota, in cores, of the process's control group and of the groups above it."""
    quotas = []
    with contextlib.suppress(OSError, ValueError):
        for line in groups.read_text().splitlines():
            _, controllers, name = line.split(":", 2)  # version 2 of cgroups lists no controllers
            if controllers and "cpu" not in controllers.split(","):
                continue
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                quotas.append(_quota_of(root / controllers / folder, is_version_1=bool(controllers)))
    return min((quota for quota in quotas if quota is not None), default=None)


def _quota_of(group: Path, is_version_1: bool) -> float | None:
    """Return one control group's CPU quota in cores, or None if the group has none."""
    files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
    try:
        quota, period = " ".join((group / file).read_text() for file in files).split()
        cores = int(quota) / int(period)
    except (OSError, ValueError):  # without a quota, version 2 has the word "max"
        return None
    return cores if cores > 0 else None  # and version 1 has -1
