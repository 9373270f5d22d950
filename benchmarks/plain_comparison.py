"""Times a suite under failstop and as plain tests. The two sides alternate in slices, so that drift affects both."""

import configparser
import json
import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
from suites import run_suite

from failstop.catalogue.specs import build_arm_spec
from failstop.environments import build
from failstop.model import Resumes
from failstop.runner import preparation

CHECKOUT = Path(__file__).resolve().parents[1]
PLAIN_COMMAND = [sys.executable, "-m", "pytest", "-q", "-n2", CHECKOUT / "benchmarks" / "plain"]


@dataclass
class SliceTimes:
    arm_count: int
    failstop_s: float
    limit_s: float
    plain_s: float
    failed_tests: list[str]  # on either side; each has done other work than its counterpart


def has_plain_equivalent(arm):
    """A plain test has no Slurm agents or crash states, and sees no output before its job has ended."""
    job = arm.job
    needs_output = (
        job.fault_line or job.progress or any(injection.condition.line_pattern for injection in job.injections)
    )
    return not (arm.declaration.moot or job.slurm_nodes or needs_output or isinstance(arm.contract, Resumes))


def split_arms(arms, slice_count):
    """Deal out whole launchers and cases, since the arms of one share fork servers."""
    arms_by_case = defaultdict(list)
    for arm in sorted(arms, key=lambda arm: (arm.is_in_matrix, arm.id)):
        arms_by_case[arm.case_id].append(arm)
    cases = list(arms_by_case.values())
    return [[arm for case in cases[index::slice_count] for arm in case] for index in range(slice_count)]


def time_slice(arms, directory):
    """Run `arms` as tox does, and then the same jobs as plain tests."""
    for lock in preparation.list_unbuilt_locks([build_arm_spec(arm) for arm in arms]):
        build.ensure_environment(lock)
    tox = configparser.ConfigParser()
    tox.read(CHECKOUT / "tox.ini")
    options = [f"--results={directory}", *(f"--case={arm.id}" for arm in arms)]
    results_path = directory / "runs.json"
    directory.mkdir(exist_ok=True)
    suite = run_suite([sys.executable, "-m", *shlex.split(tox["cases"]["pytest"]), *options], results_path, CHECKOUT)
    assert len(suite.runs) == len(arms), f"pytest exited with status {suite.status} after {len(suite.runs)} arms"
    junit_path = directory / "plain.xml"
    started = time.monotonic()
    plain = subprocess.run(
        [*PLAIN_COMMAND, f"--junitxml={junit_path}"], env=os.environ | {"JOBS_OF": str(results_path)}
    )
    plain_s = time.monotonic() - started
    assert plain.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), f"status {plain.returncode}"
    failed_tests = [run["id"] for run in suite.runs if run["outcome"] != "skipped" and not run["expected"]]
    return SliceTimes(len(arms), suite.seconds, suite.limit_s, plain_s, failed_tests + list_failed_tests(junit_path))


def list_failed_tests(junit_path):
    tests = ElementTree.parse(junit_path).iterfind(".//testcase")
    return [test.get("name") for test in tests if any(child.tag in ("failure", "error") for child in test)]


def compare_with_plain_pytest(title, selection, slice_count):
    """A slice whose times are already in the working directory is not run again."""
    arms = selection.select_arms()
    slices = split_arms(filter(has_plain_equivalent, arms), slice_count)
    all_times = []
    for number, slice_arms in enumerate(slices, 1):
        directory = Path(f"{title}.{number}-of-{slice_count}").absolute()
        times_path = directory / "times.json"
        if times_path.exists():
            print(f"taking slice {number} from {times_path}")
        else:
            times_path.write_text(json.dumps(asdict(time_slice(slice_arms, directory))))
        all_times.append(SliceTimes(**json.loads(times_path.read_text())))
        print_times(f"{title}, slice {number} of {slice_count}", all_times[-1:])
    print_times(f"{title}, of {len(arms)} arms", all_times)
    if failed_tests := [name for times in all_times for name in times.failed_tests]:
        sys.exit(f"the ratio includes tests that failed: {', '.join(failed_tests)}")


def print_times(title, all_times):
    failstop_s, plain_s = sum(times.failstop_s for times in all_times), sum(times.plain_s for times in all_times)
    print(
        f"{title}: {sum(times.arm_count for times in all_times)} arms, failstop {failstop_s:.0f} s,"
        f" plain pytest {plain_s:.0f} s, ratio {plain_s / failstop_s:.2f},"
        f" over the limit {failstop_s / sum(times.limit_s for times in all_times):.2f}",
        flush=True,
    )
