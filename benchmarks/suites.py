"""Runs a whole suite as a command, for the other benchmarks."""

import json
import os
import resource
import subprocess
import time
from dataclasses import dataclass


@dataclass
class Suite:
    status: int
    seconds: float
    limit_s: float  # the larger of its CPU time over the cores, and its longest arm
    runs: list


def run_suite(command, results, cwd=None):
    started, used = time.monotonic(), _read_child_cpu_seconds()
    status = subprocess.run([*command, f"--json={results}"], capture_output=True, cwd=cwd).returncode
    seconds, busy = time.monotonic() - started, (_read_child_cpu_seconds() - used) / os.process_cpu_count()
    runs = json.loads(results.read_text())["runs"]
    return Suite(status, seconds, max(busy, *(run["record"]["verdict_s"] for run in runs if run["record"])), runs)


def list_outcomes(runs):
    return {(run["id"], run["outcome"], *run["findings"]) for run in runs}


def _read_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
