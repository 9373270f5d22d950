"""An unprivileged user gets the same verdicts, and is told what could not be checked."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import CHECKOUT, CONFINE

# Root needs a mount namespace to make its Python accessible to another user.
pytestmark = [pytest.mark.needs("namespaces")] if os.geteuid() == 0 else []


@pytest.fixture
def run_confined():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)

        def run_module(*arguments, like_docker=True):
            prefix = [*CONFINE, "--like-docker"] if like_docker else CONFINE
            env = {**os.environ, "HOME": home, "TMPDIR": home, "PYTHONDONTWRITEBYTECODE": "1"}
            command = [*prefix, sys.executable, "-m", *arguments]
            return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True), Path(home)

        yield run_module


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("like_docker", "module"),
    [(True, module) for module in ("findings", "survivors", "injection", "output", "warm", "crash_states")]
    + [(False, module) for module in ("findings", "shared_memory", "warm", "restart_accesses")],
)
def test_the_other_tests_pass(run_confined, like_docker, module):
    tests = CHECKOUT / "tests" / f"test_{module}.py"
    options = ("-p", "no:cacheprovider", "--basetemp=base", "-m", "not runtimes")
    completed, _ = run_confined("pytest", *options, tests, like_docker=like_docker)
    assert completed.returncode == 0, completed.stdout + completed.stderr


def test_unavailable_checks_are_reported(run_confined):
    job = [sys.executable, "-c", "import time; print('FAULT'); time.sleep(600)"]
    completed, home = run_confined(
        "failstop", "run", "--fault-line=FAULT", "--within=0.3", "--json=out.json", "--", *job
    )
    [run] = json.loads((home / "out.json").read_text())["runs"]
    assert completed.returncode == 1, completed.stdout + completed.stderr
    assert run["findings"] == ["hang"]
    assert run["unchecked"] == ["stacks", "shm-leak"]
    assert "not checked: stacks" in completed.stdout


@pytest.mark.parametrize(
    ("fault", "expected_message"), [("oom", "no memory cgroup"), ("shm-full", "namespaces are not allowed")]
)
def test_a_fault_that_the_machine_cannot_deliver_is_an_error(run_confined, fault, expected_message):
    completed, _ = run_confined("failstop", "run", f"--inject={fault}:after=0.1", "--", "sleep", "600")
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert expected_message in completed.stdout


def test_doctor_lists_the_missing_capabilities_and_their_remedies(run_confined):
    completed, _ = run_confined("failstop", "doctor")
    assert {"cgroup", "namespaces", "ptrace"} <= {
        line.split()[1] for line in completed.stdout.splitlines() if line[:3] == "no "
    }
    assert "CAP_SYS_PTRACE" in completed.stdout
    assert "ipex_oom_kill[fixed]" in completed.stdout
