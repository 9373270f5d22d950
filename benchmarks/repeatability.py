"""Runs a suite again and again. Checks that the outcomes agree and that nothing is left.

    python benchmarks/repeatability.py 10 tox -e repro --
    python benchmarks/repeatability.py 3 failstop repro --all --matrix

Run it where no other failstop is at work, since it looks at the whole machine.
"""

import os
import sys
import tempfile
from pathlib import Path

from suites import list_outcomes, run_suite

from failstop.environments import cache
from failstop.supervisor.linux import procfs


def list_leftovers():
    markers = (str(cache.get_root()).encode(), b"failstop.supervisor")
    commands = {pid: procfs.read_file(f"/proc/{pid}/cmdline") for pid in os.listdir("/proc") if pid.isdecimal()}
    return {
        *(f"process {pid}" for pid, command in commands.items() if any(word in command for word in markers)),
        *map(str, Path("/dev/shm").iterdir()),
        *map(str, Path("/sys/fs/cgroup").rglob("failstop-*")),
        *map(str, Path(tempfile.gettempdir()).glob("failstop-*")),
    }


def main(count, command):
    first, before, failure_count = None, list_leftovers(), 0
    with tempfile.TemporaryDirectory() as directory:
        for number in range(1, count + 1):
            suite = run_suite(command, Path(directory, f"{number}.json"))
            first = first or list_outcomes(suite.runs)
            changed, left = sorted(list_outcomes(suite.runs) ^ first), sorted(list_leftovers() - before)
            failure_count += bool(suite.status or changed or left)
            figures = f"status {suite.status}, {len(suite.runs)} arms, {suite.seconds:.0f} s"
            print(f"run {number}: {figures}, {changed=}, {left=}", flush=True)
    return bool(failure_count)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
