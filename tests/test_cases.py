"""The collection, verdicts and summary of arms, tested with small cases that run on this interpreter."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from copy import replace
from pathlib import Path

import pytest

from failstop.catalogue import loader
from failstop.catalogue.specs import build_arm_spec
from failstop.environments import locks
from failstop.model import Arm, Case, Completes, Environment, Fails, Hang, Job, Realism
from failstop.model.errors import UsageError
from failstop.model.patterns import list_patterns
from failstop.runner import planner, preparation
from support import CHECKOUT, read_log

JOB = """
import os, sys, time, iniconfig
from failstop_probe import ACKNOWLEDGEMENT_SUFFIX, MARKS_VARIABLE, mark, send_message
def wait_for_sample():
    # The supervisor acknowledges a start message after it has sampled the job.
    link = f"{os.environ[MARKS_VARIABLE]}.{os.getpid()}{ACKNOWLEDGEMENT_SUFFIX}"
    send_message("start", "", None)
    while not os.path.islink(link):
        time.sleep(0.001)
    os.unlink(link)
exec(sys.argv[1])
"""
DECLARATION = """
from failstop.model import *
HERE = Environment("here", python="3.11.7", pins=("iniconfig==2.0.0",), date="2027-01-01")
def job(code, **options): return Job(f'job.py "{{code}}"', **options)
FAILS = "mark('fault'); sys.exit('the ' + 'cause')"
HANGS = "mark('fault'); print('stuck'); time.sleep(600)"
COMPLETES = "mark('fault'); print('done')"
case = Case(
    claim="", source="", package="iniconfig", kind=Kind.ORPHANS, realism=Realism.INJECTED, job=job(FAILS),
    expect=Fails(within=1, error="the cause"),
    arms={{
        "broken": Arm(HERE, job=job(HANGS), shows=Hang(output="stuck")),
        "fixed": Arm(HERE, cures="broken"),
        "control": Arm(HERE, job=job(COMPLETES), expect=Completes(within=5, proof="done")),
        {changes}
    }},
)
"""


@pytest.fixture
def repro(tmp_path):
    def run(changes, *options, python=sys.executable, prefix=()):
        (tmp_path / "small").mkdir(exist_ok=True)
        (tmp_path / "small" / "job.py").write_text(JOB)
        (tmp_path / "small" / "case.py").write_text(DECLARATION.format(changes=changes))
        command = [sys.executable, "-m", "pytest", "-p", "failstop.plugin.cases", "--json=out.json", *options]
        if python:
            command.append(f"--python={python}")
        completed = subprocess.run([*prefix, *command], cwd=tmp_path, capture_output=True, text=True)
        assert (tmp_path / "out.json").exists(), completed.stdout + completed.stderr
        runs = json.loads((tmp_path / "out.json").read_text())["runs"]
        return completed, {run["subject"]["arm"]: run for run in runs}

    return run


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_arms_that_match_their_declarations_pass(repro, tmp_path, workers):
    completed, runs = repro("", workers)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert [(run["id"], run["outcome"], run["expected"], run["realism"]) for run in runs.values()] == [
        ("small[broken]", "violated", True, "injected"),
        ("small[fixed]", "held", True, "injected"),
        ("small[control]", "held", True, "real"),
    ]
    assert re.search(r"small +broken +iniconfig [\d.]+ +injected +CPU +reproduced: hang +> 1 s", completed.stdout)
    assert len(list(tmp_path.glob("failstop-results/*/small.*/result.json"))) == 3
    assert len(list(tmp_path.glob("failstop-results/*/results.json"))) == 1


@pytest.mark.parametrize(
    ("changes", "status", "expected_message"),
    [
        ('"broken": Arm(HERE, shows=Hang(output="stuck"))', 1, "the findings are none, not hang"),
        ('"broken": Arm(HERE, job=job(HANGS), shows=Hang(output="other"))', 1, "no line matches /other/"),
        ('"fixed": Arm(HERE, job=job(HANGS), cures="broken")', 1, "repeat:   pytest cases --case 'small[fixed]'"),
        ('"fixed": Arm(HERE, job=job("import no_runtime"), cures="broken")', 3, "No module named 'no_runtime'"),
        (""""fixed": Arm(HERE, job=job("mark('missed', 'no race');" + FAILS), cures="broken")""", 3, "no race"),
        ('"open": Arm(HERE, job=job(HANGS), shows=Hang(output="stuck"), unfixed=True)', 1, "VIOLATED: hang"),
    ],
)
def test_an_arm_that_differs_from_its_declaration_fails_the_run(repro, monkeypatch, changes, status, expected_message):
    monkeypatch.delenv("TOX_ENV_NAME", raising=False)
    completed, _ = repro(changes)
    assert completed.returncode == status, completed.stdout + completed.stderr
    assert expected_message in completed.stdout


@pytest.mark.parametrize(("options", "outcome"), [((), "skipped"), (("--require=gpu",), "error")])
def test_a_case_whose_deciding_arm_is_skipped_is_not_judged(repro, monkeypatch, options, outcome):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    completed, runs = repro('"fixed": Arm(HERE, job=job(FAILS, needs=(Need.GPU,)), cures="broken")', *options)
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert runs["fixed"]["outcome"] == outcome
    assert runs["control"]["outcome"] == "held"
    assert "small: not judged" in completed.stdout


def test_an_environment_that_cannot_be_built_is_an_error_that_names_the_cause(repro):
    completed, runs = repro("", python=None)
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert {run["outcome"] for run in runs.values()} == {"error"}
    assert "here.txt is missing; run `failstop lock small`" in completed.stdout


def test_only_the_rank_that_a_contract_addresses_has_to_exit(repro):
    job = "job(\"import os; os.environ['RANK'] == '1' and time.sleep(600);\" + FAILS, ranks=2)"
    _, runs = repro(
        f'"fixed": Arm(HERE, job={job}, expect=Fails(within=1, error="the cause", rank=0), cures="broken"),'
        f'"other": Arm(HERE, job={job}, expect=Fails(within=1, error="the cause", rank=1), cures="broken"),'
    )
    assert runs["fixed"]["outcome"] == "held"
    assert runs["other"]["outcome"] != "held"


@pytest.mark.parametrize(("allocated_mib", "findings"), [(0, []), (200, ["memory-growth"])])
def test_memory_growth(repro, allocated_mib, findings):
    # The first sample may be in the same poll as the mark, and precede it. So the baseline needs a second one.
    code = "mark('fault'); wait_for_sample(); wait_for_sample();"
    code += f"allocated = b'1' * ({allocated_mib} << 20); wait_for_sample(); print('done')"
    arm = f'Arm(HERE, job=job("{code}"), expect=Completes(within=60, proof="done", memory_growth_mib=50))'
    completed, runs = repro(f'"control": {arm}', "-k", "control")
    assert runs["control"]["findings"] == findings, completed.stdout
    memory = runs["control"]["record"]["memory"]
    assert memory["peak_after_fault"] - memory["at_fault"] == pytest.approx(allocated_mib, abs=10)


@pytest.mark.needs("namespaces")
def test_a_case_has_only_loopback_and_none_of_the_callers_ranks(repro, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "3")
    checks = "import os, socket; assert 'SLURM_PROCID' not in os.environ; assert socket.gethostname() == 'localhost';"
    checks += "socket.create_server(('127.0.0.1', 0)); assert open('/proc/net/route').read().count(chr(10)) <= 1;"
    completed, _ = repro(f'"fixed": Arm(HERE, job=job("{checks}" + FAILS), cures="broken")', "-k", "fixed")
    assert completed.returncode == 0, completed.stdout + completed.stderr


def test_a_case_can_set_its_own_tmpdir(session):
    [arm] = loader.select_arms(["cpython_94440[control]"])
    spec = build_arm_spec(arm)
    job = replace(spec.job, arguments=("-c", "import os; print(os.environ['TMPDIR'])"), env={"TMPDIR": "/dev/shm"})
    assert read_log(session.run_spec(replace(spec, job=job))) == "/dev/shm\n"


HERE = Environment("here", python="3.11.7", pins=(), date="2027-01-01")
BROKEN = {"broken": Arm(HERE, shows=Hang(output="stuck"))}


@pytest.mark.parametrize(
    ("arms", "expected_message"),
    [
        ({"fixed": Arm(HERE, cures="nothing")}, "cure one of"),
        (BROKEN, "an arm named 'fixed'"),
        (BROKEN | {"fixed": Arm(HERE, cures="broken")}, "an arm named 'control'"),
        ({"broken": Arm(HERE, shows=Hang()), "fixed": Arm(HERE, cures="broken")}, "needs a signature"),
        (BROKEN | {"fixed": Arm(HERE, cures="broken", expect=Completes(within=1))}, "an early exit would pass"),
        (BROKEN | {"fixed": Arm(HERE, cures="broken", expect=Fails(within=1))}, "any crash would pass"),
    ],
)
def test_a_case_that_cannot_fail_is_rejected(arms, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        Case(
            claim="",
            source="",
            package="",
            kind=None,
            realism=Realism.REAL,
            job=Job("j"),
            expect=Fails(within=1, error="e"),
            arms=arms,
        )


def test_no_job_source_contains_its_expected_error():
    patterns_by_script = defaultdict(set)  # hundreds of cells share both, and an unanchored search is slow
    for arm in loader.load_all_arms():
        patterns = [
            *list_patterns(getattr(arm.contract, "error", None)),
            *(arm.declaration.shows.patterns if arm.declaration.shows else ()),
        ]
        patterns_by_script[arm.directory / shlex.split(arm.job.command)[0]].update(filter(None, patterns))
    for path, patterns in patterns_by_script.items():
        source = path.read_text()
        for pattern in patterns:
            assert not re.search(pattern.lstrip("^"), source), (path, pattern)


def test_every_environment_has_a_current_lock_and_every_lock_an_environment():
    environments = preparation.list_pinned_environments(map(build_arm_spec, loader.load_all_arms()))
    used_paths = {locks.read_lock(environment, directory).path for environment, directory in environments}
    assert used_paths - {None} == {*loader.ROOT.glob("*/locks/*"), *CHECKOUT.glob("harness/failstop/stock/locks/*")}


@pytest.mark.parametrize(
    ("broken_condition", "fixed_condition", "status", "expected_message"),
    [
        ("n % 2", "0", 0, "reproduced: wrong-error in run 2"),
        ("0", "0", 1, "NOT REPRODUCED: held 6 times"),
        ("1", "n == 4", 1, "VIOLATED: wrong-error in run 5"),
    ],
)
def test_a_flaky_bug_and_its_fix_are_judged_over_repeated_runs(
    repro, tmp_path, broken_condition, fixed_condition, status, expected_message
):
    def format_job(name, condition):
        counter_code = f"f = open('{tmp_path / name}', 'a'); n = f.tell(); f.write('.'); f.close();"
        return f'''job("{counter_code} mark('fault'); sys.exit('vague' if {condition} else 'the ' + 'cause')")'''

    completed, _ = repro(
        f'"broken": Arm(HERE, job={format_job("a", broken_condition)}, rate=0.7, shows=WrongError(output="vague")),'
        f'"fixed": Arm(HERE, job={format_job("b", fixed_condition)}, cures="broken")'
    )
    assert completed.returncode == status, completed.stdout + completed.stderr
    assert expected_message in completed.stdout, completed.stdout


def test_xdist_starts_four_workers_for_each_cpu(repro, monkeypatch):
    """The memory limit on the worker count applies only below 5 GiB."""
    monkeypatch.delenv("PYTEST_XDIST_AUTO_NUM_WORKERS", raising=False)
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    completed, _ = repro("", "-nauto", "-k", "control", prefix=one_cpu)
    assert "created: 4/4 workers" in completed.stdout, completed.stdout


def test_socket_workers_send_their_evidence_to_the_controller(repro, tmp_path):
    servers, options = [], ["--dist=load", f"--cases={tmp_path / 'small'}"]
    try:
        for _ in range(2):
            port = planner.find_free_port()
            command = [sys.executable, "-u", "-m", "execnet.script.socketserver", f"127.0.0.1:{port}"]
            servers.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
            assert "Entering Accept loop" in servers[-1].stdout.readline()
            options.append(f"--tx=socket=127.0.0.1:{port}")
        for _ in range(2):  # each server is reused by a second pytest session
            completed, runs = repro("", *options)
            assert completed.returncode == 0, completed.stdout
            directory = Path(runs["broken"]["folder"])
            assert directory.is_relative_to(tmp_path)
            assert (directory / "stdout.log").read_text() == "stuck\n"
    finally:
        for server in servers:
            server.kill()
            server.communicate()


@pytest.mark.parametrize(
    ("exit_argument", "status", "expected_message"),
    [("'the ' + 'cause'", 0, "held"), ("'vague'", 0, "known: wrong-error"), ("0", 1, "VIOLATED")],
)
@pytest.mark.runtimes
def test_a_known_failure_with_rate_0_is_optional_and_covers_no_other_violation(
    cli, tmp_path, exit_argument, status, expected_message
):
    (directory := tmp_path / "small").mkdir()
    (directory / "job.py").write_text(JOB.replace(", iniconfig", ""))
    arm = f""""fixed": Arm(HERE, job=job("mark('fault'); sys.exit({exit_argument})"), cures="broken")"""
    (directory / "case.py").write_text(DECLARATION.format(changes=arm).replace('("iniconfig==2.0.0",)', "()"))
    (directory / "breaches.toml").write_text(
        '[[breach]]\nruns = ["small[fixed]"]\nshows = ["wrong-error"]\nrate = 0\nreason = "A race."'
    )
    completed = cli("repro", "small[fixed]", "--cases", directory)
    assert completed.returncode == status, completed.stdout + completed.stderr
    assert f"small[fixed] {expected_message}" in completed.stdout, completed.stdout
