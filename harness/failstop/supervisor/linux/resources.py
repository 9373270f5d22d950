"""The CPUs and memory available to this process: the machine's, capped by its cgroup and that cgroup's ancestors."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from failstop.supervisor.linux import cgroup, procfs


def count_cpus() -> int:
    return math.ceil(min([os.process_cpu_count() or 1, *_read_cpu_quotas()]))


def read_total_memory() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    return min([physical, *(limit for limit, _ in _read_memory_limits())])


def read_available_memory() -> int:
    available = [_read_counter(Path("/proc/meminfo"), "MemAvailable:") << 10]
    for limit, directory in _read_memory_limits():
        usage = _read_text(directory / "memory.current") or _read_text(directory / "memory.usage_in_bytes")
        stat = directory / "memory.stat"
        reclaimable = _read_counter(stat, "total_inactive_file") or _read_counter(stat, "inactive_file")
        available.append(limit - int(usage or 0) + reclaimable)
    return min(available)


def _read_cpu_quotas() -> Iterator[float]:
    """Yield the CPU quota of this process's cgroup and of each ancestor that has one, as a number of CPUs."""
    for directory in _list_cgroups("cpu"):
        fields = _read_text(directory / "cpu.max").split()
        quota, period = fields or (
            _read_text(directory / "cpu.cfs_quota_us"),
            _read_text(directory / "cpu.cfs_period_us"),
        )
        if quota.isdecimal():  # no limit is "max" in v2, and -1 in v1
            yield int(quota) / int(period)


def _read_memory_limits() -> Iterator[tuple[int, Path]]:
    for directory in _list_cgroups("memory"):
        limit = _read_text(directory / "memory.max") or _read_text(directory / "memory.limit_in_bytes")
        if limit.isdecimal():
            yield int(limit), directory


def _list_cgroups(controller: str) -> list[Path]:
    try:
        current = cgroup.find_current(controller).path
    except OSError:
        return []
    return [directory for directory in (current, *current.parents) if (directory / "cgroup.procs").exists()]


def _read_counter(path: Path, name: str) -> int:
    match = re.search(rf"^{name}\s+(\d+)", _read_text(path), re.MULTILINE)
    return int(match[1]) if match else 0


def _read_text(path: Path) -> str:
    return procfs.read_file(str(path)).decode().strip()
