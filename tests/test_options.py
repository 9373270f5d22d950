"""Repeated options, the identity of a job, and interruptions."""

import contextlib
import json
import re
import signal
import subprocess
import sys

import pytest

from failstop.model.errors import UsageError
from support import ReadyPipe, create_tag, find_pids_by_tag, format_verdict


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--error=one", "--error=two"], "held"),
        (["--error=never", "--error=two"], "violated wrong-error"),
        (["--error=one", "--error=never"], "violated wrong-error"),
        (["--wrong-error=one", "--wrong-error=never"], "violated wrong-error"),
        (["--wrong-error=never", "--wrong-error=nor"], "held"),
    ],
)
def test_every_repeated_error_applies(run_job, options, expected):
    job = ["sh", "-c", "echo FAULT; echo one; echo two; exit 1"]
    assert run_job("--fault-line=FAULT", *options, "--", *job)["verdict"] == expected


@pytest.mark.parametrize(("proofs", "expected"), [(["a", "b"], "held"), (["c", "b"], "violated false-success")])
def test_every_proof_applies(failstop, proofs, expected):
    assert format_verdict(failstop.run(["echo", "a b"], proof=proofs)) == expected


@pytest.mark.parametrize(
    "injection_points",
    [("call=step,nth=2", "call=step,nth=4"), ("line=step 1", "line=got"), ("call=step,nth=2", "after=0.01")],
)
def test_injections_fire_in_order(run_job, script, injection_points):
    job = script("""
        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"got it\\n"))
        def step(number): print("step", number)
        for number in range(5): step(number)
        time.sleep(600)
    """)
    run = run_job(f"--inject=SIGUSR1:{injection_points[0]}", f"--inject=raise:{injection_points[1]}", "--", *job)
    [first], last = run["record"]["earlier_faults"], run["record"]["fault"]
    assert run["verdict"] == "held", run["stdout"]
    assert first["signal"] == signal.SIGUSR1
    assert first["at_s"] <= last["at_s"]


def test_the_same_injection_twice_kills_a_restarted_process_too(failstop, script):
    job = script("""
        def work(): pass
        for attempt in range(5):
            if not os.fork(): work(); os._exit(0)
            if not os.wait()[1]: break
        print("finished in attempt", attempt)
    """)
    failstop.check(job, inject=["kill:call=work"] * 2, recovers=True, proof="attempt 2")


def test_a_job_that_ends_before_its_second_fault_is_an_error(failstop):
    result = failstop.run(["sleep", "600"], inject=["kill:after=0.1", "SIGTERM:after=60"])
    assert result.outcome == "error", result.summary
    assert "SIGTERM:after=60, fault 2 in order" in result.summary


def test_two_ranks_are_killed_in_turn(failstop):
    result = failstop.check(["sleep", "600"], ranks=2, inject=["kill:rank=0,after=0.1", "kill:rank=1,after=0.5"])
    assert [process.status for process in result.record.launched] == [-9, -9]


@pytest.mark.parametrize("limit", [{"timeout": 0.5}, {"progress": "step", "stall": 0.5}])
def test_timeout_and_stall_apply_after_a_fault(failstop, limit):
    job = ["sh", "-c", "echo step; echo FAULT; sleep 600; echo done"]
    result = failstop.run(job, fault_line="FAULT", recovers=True, proof="done", **limit)
    assert format_verdict(result) == "violated hang"
    assert result.record.ending == ("timeout" if "timeout" in limit else "stalled")


@pytest.mark.parametrize(
    "options", [{"within": "5"}, {"proof": re.compile("a")}, {"progress": ["a"]}, {"env": {"A": 1}}]
)
def test_a_value_of_the_wrong_type_is_named(failstop, options):
    with pytest.raises(UsageError, match=f"^{next(iter(options))}.* must be"):
        failstop.run(["true"], **options)


def test_a_jobs_id_follows_its_command_and_faults_but_not_its_secrets(failstop):
    def get_id(*arguments, **options):
        return failstop.run(["true", "train.py", *arguments], **options).id

    assert re.fullmatch(r"train\.py-[\da-f]{8}", get_id())
    assert get_id("--api-key=first-key") == get_id("--api-key=second-key", within=3)
    assert len({get_id(), get_id("a"), get_id(inject="kill"), get_id(inject="segv")}) == 4


@pytest.mark.parametrize(
    ("earlier", "later", "is_compared"),
    [
        (["--", "true"], ["--", "false"], False),
        (["--name=a", "--", "true"], ["--name=a", "--", "false"], True),
        (["--", "true"], ["--proof=done", "--", "true"], False),
    ],
)
def test_a_report_compares_only_runs_with_the_same_id_and_contract(cli, earlier, later, is_compared):
    cli("run", "--json=earlier.json", *earlier)
    cli("run", "--json=later.json", *later)
    completed = cli("report", "later.json", "--since=earlier.json")
    assert ("New regressions" in completed.stdout) == is_compared, completed.stdout + completed.stderr


def test_a_known_failure_of_a_job_does_not_fail_the_run(cli, failstop, tmp_path):
    (tmp_path / "known.toml").write_text('[[breach]]\nruns = ["nightly"]\nshows = ["wrong-status"]\nreason = "Filed."')
    statuses = [
        cli("run", f"--name={name}", "--repeat=2", "--known=known.toml", "--", "false").returncode
        for name in ("nightly", "other")
    ]
    assert statuses == [0, 1]
    assert failstop.check(["false"], name="nightly", known=tmp_path / "known.toml").known == "Filed."


def start_hanging_job(script, tmp_path, tag):
    ready_pipe = ReadyPipe(tmp_path / "ready")
    job = script(f"def hang(): open({str(ready_pipe.path)!r}, 'w').write('.'); time.sleep(600)\nhang()")
    process = subprocess.Popen(
        [sys.executable, "-m", "failstop", "run", "--json=out.json", "--", *job, tag],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    ready_pipe.wait()
    return process


@pytest.mark.needs("ptrace")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_prints_the_evidence_and_stores_an_error(cli, script, tmp_path, number):
    cli("run", "--", "true")
    process = start_hanging_job(script, tmp_path, tag := create_tag())
    process.send_signal(number)
    process.send_signal(number)  # as `timeout` does
    assert "hang (" in process.communicate()[0]
    assert process.returncode == -number
    assert find_pids_by_tag(tag) == []
    [run] = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert run["outcome"] == "error"
    assert run["summary"] == f"the run was interrupted by {number.name}"
    assert cli("report", "failstop-results", "--check").returncode == 3


def test_a_second_signal_does_not_wait_for_the_evidence(cli, script, tmp_path):
    cli("run", "--", "true")
    process = start_hanging_job(script, tmp_path, tag := create_tag())
    while process.poll() is None:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.05)
    assert find_pids_by_tag(tag) == []
    assert cli("report", "failstop-results", "--check").returncode == 3
