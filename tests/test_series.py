"""Arms that declare preload= share a fork server, but no other state."""

import json
import os
import re
import sys
from copy import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.catalogue import loader
from failstop.catalogue.specs import build_arm_spec
from failstop.model import Job, Kind, Need
from failstop.model.errors import UsageError
from failstop.model.preloading import get_python_options
from failstop.runner import scheduler
from failstop.supervisor import capabilities

SPECS = [build_arm_spec(arm) for arm in loader.load_all_arms()]
HEAVY = """
import os, tempfile
IMPORTER, KEPT = os.getpid(), tempfile.TemporaryDirectory()
"""
JOB = """
import os, signal, sys, heavy
def first(): print("first")
def second(): print("second")
print(heavy.IMPORTER, sys.argv[1:], os.environ["PORT"] == sys.argv[1], len(os.listdir()), os.listdir(heavy.KEPT.name))
print("in TMPDIR:", os.path.dirname(heavy.KEPT.name) == os.getcwd())
for directory in ".", heavy.KEPT.name:
    open(os.path.join(directory, "leftover"), "x").close()
try:
    first(), second()
finally:
    if "hang" in sys.argv:
        signal.pause()
"""
DECLARATION = """
from failstop.catalogue.specs import build_arm_spec
from failstop.model import *
from failstop.stock import cpython
PYTHON = cpython("3.11.7")
def job(command, inject, via="{python} -u"):
    env = {"PORT": "{port}", "PYTHONPATH": __file__.removesuffix("case.py")}
    return Job(command, via=via + " -m job {port}", env=env, inject=inject, preload=("heavy",))
case = Case(
    claim="", source="", package="python", kind=Kind.TEARDOWN_HANG, realism=Realism.INJECTED,
    job=job("job.py fail", "raise:call=second"), expect=Fails(within=1, error="fault injected"),
    arms={
        "broken": Arm(PYTHON, job=job("job.py hang", "raise:call=first"), shows=Hang(stack="job.py")),
        "fixed": Arm(PYTHON, cures="broken"),
        "other": Arm(PYTHON, job=job("job.py two words", "raise:call=first"), cures="broken"),
        "control": Arm(PYTHON, job=job("job.py", None), moot="none", expect=Completes(within=5, proof="second")),
    },
)
"""


@pytest.fixture
def repro(cli, tmp_path):
    """Returns the pids that imported the preloaded module, each arm's remaining stdout, and the stored runs."""
    (tmp_path / "small").mkdir()
    for name, text in {"heavy.py": HEAVY, "job.py": JOB, "case.py": DECLARATION}.items():
        (tmp_path / "small" / name).write_text(text)

    (scratch_directory := tmp_path / "tmp").mkdir()

    def run(*options):
        env = os.environ | {"TMPDIR": scratch_directory}
        completed = cli("repro", "--cases=small", "-n1", "--json=out.json", *options, env=env)
        assert not os.listdir(scratch_directory)
        runs = [run for run in json.loads((tmp_path / "out.json").read_text())["runs"] if run["record"]]
        assert all(run["expected"] for run in runs), completed.stdout
        logs = [Path(run["folder"], "stdout.log").read_text().split(" ", 1) for run in runs]
        return {pid for pid, _ in logs}, [re.sub(r"'\d+', '[^']*job.py', ", "", rest) for _, rest in logs], runs

    return run


@pytest.mark.runtimes
@pytest.mark.skipif(
    not capabilities.get_unavailable_reason(Need.GPU), reason="on a machine with a GPU every arm starts cold"
)
def test_each_fork_has_its_own_arguments_injection_and_directory(repro):
    (cold_importers, cold_logs, cold), (importers, logs, warm) = repro("--cold"), repro()
    assert len(cold_importers) == 3
    assert len(importers) == 1
    assert logs == cold_logs
    assert logs == [
        "['hang'] True 1 []\nin TMPDIR: True\n",
        "['fail'] True 1 []\nin TMPDIR: True\nfirst\n",
        "['two', 'words'] True 1 []\nin TMPDIR: True\n",
    ]
    for runs, preloaded, command_suffix in (cold, [], " --cold"), (warm, ["heavy"], "small"):
        assert [run["record"]["preloaded"] for run in runs] == [preloaded] * 3
        for run in runs:
            assert run["repeat"].endswith(command_suffix)


@pytest.mark.runtimes
def test_a_candidate_starts_cold(repro):
    _, _, runs = repro(f"--python={sys.executable}")
    assert {tuple(run["record"]["preloaded"]) for run in runs} == {()}


def test_preload_is_rejected_for_a_job_that_cannot_start_warm():
    with pytest.raises(UsageError, match="must start with python"):
        Job("job.py", via="mpiexec {python}", preload=("torch",))
    [arm] = loader.select_arms(["pytorch_135712[fixed]"])
    with pytest.raises(UsageError, match="about fork"):
        replace(arm.case, kind=Kind.FORK)


def test_founding_reports_controls_of_the_matrix_and_cells_with_a_link_start_cold():
    warm_arms = [arm for arm in loader.load_all_arms() if build_arm_spec(arm).fork_server_key]
    assert {arm.directory.name for arm in warm_arms}.isdisjoint(loader.FOUNDING)
    warm_faults = {arm.name.partition("-")[0] for arm in warm_arms if arm.is_in_matrix}
    assert warm_faults.isdisjoint({"control", "link_cut", "node_loss"})
    assert "rank_kill" in warm_faults


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("job.py -u", ""),
        ("-u -X dev -W error job.py -I", "-u -X dev -W error"),
        ("-m job --port 1", "-m"),
        ("-um job --port 1", "-um"),
        ("-B -mjob -I", "-B"),
    ],
)
def test_pythons_own_options_end_at_its_program(command, options):
    assert get_python_options(["python", *command.split()]) == options.split()


@given(st.randoms(), st.integers(1, 64))
def test_every_spec_is_queued_once_and_those_of_a_fork_server_are_consecutive(random, worker_count):
    specs = random.sample(SPECS, random.randrange(60))
    queue = scheduler.order_specs(specs, worker_count)
    assert sorted(map(id, queue)) == sorted(map(id, specs))
    keys = [spec.fork_server_key for spec in queue]
    for key in set(keys) - {None}:
        indexes = [index for index, other_key in enumerate(keys) if other_key == key]
        assert indexes[-1] - indexes[0] == len(indexes) - 1
