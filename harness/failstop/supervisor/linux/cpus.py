"""Information about the machine's CPUs."""

import os
import re

from failstop.supervisor.linux import procfs


def read_idle_seconds() -> float:
    """Return the total idle time of the CPUs that this process may run on."""
    usable_cpus = {f"cpu{number}".encode() for number in os.sched_getaffinity(0)}
    rows = (line.split() for line in procfs.read_file("/proc/stat").splitlines())
    return sum(int(row[4]) for row in rows if row[0] in usable_cpus) / os.sysconf("SC_CLK_TCK")


def read_processor_name() -> str | None:
    match = re.search(r"model name\s*: (.*)", procfs.read_file("/proc/cpuinfo").decode())
    return match[1] if match else None
