"""The baseline: the jobs of the results file in JOBS_OF, as plain tests with subprocess.run and pytest-timeout.

A test's timeout is twice its start-up time plus its deadline. The start-up time is that of the very run, so the
timer is set again at the fault. Each test passes if it ends as it did under failstop, which shows that the work was
the same.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from copy import replace
from pathlib import Path

import pytest

from failstop.catalogue import loader
from failstop.catalogue.specs import build_arm_spec
from failstop.runner.builds import EnvironmentBuilder
from failstop.runner.planner import build_plan
from failstop.supervisor.linux import syscalls
from failstop.supervisor.linux.cgroup import Cgroup
from failstop.supervisor.linux.cleanup import kill_descendants

RUNS = [run for run in json.loads(Path(os.environ["JOBS_OF"]).read_text())["runs"] if run["record"]]
ARMS = {arm.id: arm for arm in loader.load_all_arms()}
ATTEMPTS = {f"{run['id']}-{number}": run for run in RUNS for number in range(run.get("tries") or 1)}


@pytest.fixture
def stage_input(run):
    spec = build_arm_spec(ARMS[run["id"]])
    syscalls.become_subreaper()
    with tempfile.TemporaryDirectory() as scratch_directory:
        runtime = EnvironmentBuilder(Path(scratch_directory)).prepare_runtime(spec, is_cancelled=lambda: False)
        plan = build_plan(spec, replace(runtime, expected=None), Path(scratch_directory), allow_preload=False)
        cgroup = Cgroup.create(plan.job.memory_limit_mib) if plan.needs_cgroup else None
        yield plan, scratch_directory, cgroup
        kill_descendants()  # a plain test would leave its ranks to slow the next ones down
        if cgroup:
            cgroup.remove()


@pytest.mark.timeout(300, method="signal", func_only=True)
@pytest.mark.parametrize("run", ATTEMPTS.values(), ids=ATTEMPTS)
def test_job(run, stage_input):
    started, faults, timed_out = time.monotonic(), [], False

    def set_timeout(*_):
        faults.append(time.monotonic() - started)
        signal.setitimer(signal.ITIMER_REAL, faults[0] + stage_input[0].within_s)

    signal.signal(signal.SIGUSR1, set_timeout)
    try:
        stage = [sys.executable, Path(__file__).with_name("stage.py")]
        subprocess.run(stage, input=pickle.dumps(stage_input), capture_output=True, check=True)
    except pytest.fail.Exception:
        timed_out = True
    assert faults
    if "orphans" not in run["findings"] and not run.get("tries"):  # an orphan may or may not hold the pipes
        assert timed_out == ("hang" in run["findings"])
