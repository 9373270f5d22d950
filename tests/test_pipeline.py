"""Cases and users' jobs share one pipeline, so each has the other's features."""

import json
import os
import sys
from pathlib import Path

import pytest

from failstop.model.errors import RunCancelled, UsageError
from failstop.model.user_job import UserJob
from failstop.runner.config import SessionConfig
from failstop.runner.session import Session
from failstop.workflows.user_job import build_user_spec
from support import format_verdict, read_log

needs_two_cpus = pytest.mark.skipif(os.process_cpu_count() < 2, reason="one CPU gives a session only one slot")

# Starting a Python process makes the supervisor sample the job.
GROWING_JOB = """
    def force_sample(): subprocess.run([sys.executable, "-c", ""])
    print("step", flush=True); force_sample(); force_sample()
    kept = b"1" * ({size_mib} << 20)
    force_sample()
"""
# Node 0 listens, and node 1 sends to it for as long as it can.
TWO_NODE_JOB = """
    import socket
    node, address = sys.argv[1], (sys.argv[2], int(sys.argv[3]))
    if node == "0":
        connection = socket.create_server(address).accept()[0]
    else:
        while (connection := socket.socket()).connect_ex(address): time.sleep(0.01)
    def exchange(): connection.send(b"."); connection.recv(1)
    exchange(); print("connected")
    connection.settimeout({timeout_s})
    while True: exchange()
"""
CASE = """
from failstop.model import *
HERE = Environment("here", python="3.11.7")
case = Case(
    claim="", source="", package="python", kind=Kind.TEARDOWN_HANG, realism=Realism.REAL,
    job=Job("job.py pass"), expect=Completes(within=600, proof="done"),
    arms={{
        "broken": Arm(HERE, shows=Hang(output="step")),
        "fixed": Arm(HERE, cures="broken", job={job}, expect={contract}),
        "control": Arm(HERE),
    }},
)
"""
COMPLETES, FAILS = 'Completes(within=600, proof="done")', 'Fails(within=60, error="boom")'


@needs_two_cpus
def test_repetitions_run_concurrently(cli, tmp_path):
    """Opening a named pipe blocks until its other end is opened, so one run alone would hang."""
    os.mkfifo(tmp_path / "pipe")
    job = "if mkdir writer; then echo > pipe; else cat pipe; fi"
    completed = cli("run", "--repeat=2", "-n2", "--timeout=60", "--name=job", "--json=out.json", "--", "sh", "-c", job)
    assert completed.returncode == 0, completed.stdout
    assert [run["id"] for run in json.loads((tmp_path / "out.json").read_text())["runs"]] == ["job[1]", "job[2]"]


def test_the_fixture_stays_usable_after_concurrent_runs_stop_at_a_violation(failstop):
    assert format_verdict(failstop.run(["false"], repeat=50, jobs=2)) == "violated wrong-status"
    assert failstop.check(["true"], repeat=3, jobs=2).expected


@pytest.mark.parametrize(("size_mib", "expected"), [(0, "held"), (200, "violated memory-growth")])
def test_a_users_job_has_a_bound_on_memory_growth(failstop, script, size_mib, expected):
    job = script(GROWING_JOB.format(size_mib=size_mib))
    assert format_verdict(failstop.run(job, progress="^step", memory_growth_mib=100)) == expected


def test_memory_growth_without_a_progress_line_is_not_a_pass(failstop, script):
    result = failstop.run(script(GROWING_JOB.format(size_mib=200)), progress="^epoch", memory_growth_mib=100)
    assert result.outcome == "error"
    assert "no line of progress" in result.summary


@pytest.mark.needs("cgroup")
@pytest.mark.parametrize(("size_mib", "expected", "kill_count"), [(10, "held", 0), (400, "violated wrong-status", 1)])
def test_a_users_job_has_a_memory_limit(failstop, script, size_mib, expected, kill_count):
    result = failstop.run(script(f"kept = b'1' * ({size_mib} << 20)"), memory_limit_mib=200)
    assert format_verdict(result) == expected
    assert result.record.oom_kills == kill_count


def test_placeholders_are_replaced_only_with_several_nodes_and_never_in_shell_variables(failstop):
    job = ["sh", "-c", "node=variable; echo {node} {first} {address} {host} ${node} {other}"]
    assert read_log(failstop.check(job)) == "{node} {first} {address} {host} variable {other}\n"
    result = failstop.check(job, nodes=2)
    assert read_log(result, "node0.stdout") == "0 1 127.0.0.1 127.0.0.1 variable {other}\n"
    assert read_log(result, "node1.stdout") == "1 0 127.0.0.2 127.0.0.1 variable {other}\n"


@pytest.mark.needs("veth")
@pytest.mark.parametrize("fault", ["link-cut", "node-loss"])
@pytest.mark.parametrize(("timeout_s", "within", "expected"), [(3, 60, "held"), (None, 1, "violated hang")])
def test_a_users_job_loses_its_peer_silently(failstop, script, fault, timeout_s, within, expected):
    job = [*script(TWO_NODE_JOB.format(timeout_s=timeout_s)), "{node}", "{host}", "{port}"]
    result = failstop.run(job, nodes=2, inject=f"{fault}:call=exchange,nth=50", within=within)
    assert format_verdict(result) == expected


@pytest.mark.parametrize(("only_rank", "expected"), [(0, "held"), (None, "violated hang")])
def test_only_one_rank_of_a_users_job_has_to_exit(failstop, only_rank, expected):
    job = ["sh", "-c", "[ $RANK = 1 ] && exec sleep 600; echo FAULT; exit 1"]
    result = failstop.run(job, ranks=2, fault_line="FAULT", only_rank=only_rank, within=2, settle=0.1)
    assert format_verdict(result) == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"ranks": 2, "nodes": 2}, "keep one"),
        ({"nodes": 65}, "use 1 to 64"),
        ({"memory_limit_mib": 0}, "at least 1"),
        ({"memory_growth_mib": 10}, "add --progress"),
        ({"memory_growth_mib": 10, "inject": "kill"}, "for a job that must complete"),
        ({"only_rank": 2, "ranks": 2, "inject": "kill"}, "not among the ranks"),
        ({"only_rank": 0, "ranks": 2}, "are for failures"),
        ({"memory_limit_mib": 100, "preload": "json"}, "need a cold start"),
    ],
)
def test_conflicting_options_are_refused(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        UserJob(["python"], **options)


@pytest.mark.parametrize(
    ("code", "options", "contract", "expected"),
    [
        ("mark('fault'); time.sleep(600)", "timeout=2", COMPLETES, ["hang"]),
        ("mark('fault'); print('step'); time.sleep(600)", "progress='step', stall=0.5", COMPLETES, ["hang"]),
        ("time.sleep(600)", "startup=0.5", COMPLETES, ["error"]),
        ("print('FAULT'); sys.exit('boom')", "fault_line='FAULT'", FAILS, ["held"]),
        ("mark('fault'); open('a.log', 'w').write('done')", "log='*.log'", COMPLETES, ["held"]),
        ("mark('fault'); open('a.log', 'w').write('done')", "", COMPLETES, ["false-success"]),
        (
            "signal.signal(10, lambda *_: print('ready')); print('start'); [time.sleep(1) for _ in range(600)]",
            "inject=('SIGUSR1:line=start', 'raise:line=ready')",
            'Fails(within=60, error="injected")',
            ["held"],
        ),
    ],
)
def test_a_case_has_the_options_of_a_users_job(cli, tmp_path, code, options, contract, expected):
    (tmp_path / "job.py").write_text("import signal, sys, time\nfrom failstop_probe import mark\nexec(sys.argv[1])")
    job = f"""Job({f'job.py "{code}"'!r}, {options})"""
    (tmp_path / "case.py").write_text(CASE.format(job=job, contract=contract))
    completed = cli("repro", f"{tmp_path.name}[fixed]", "--cases=.", f"--python={sys.executable}", "--json=out.json")
    assert completed.stderr == ""
    [run] = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert (run["findings"] or [run["outcome"]]) == expected, completed.stdout


def test_sessions_share_no_state(tmp_path):
    first, second = (Session(SessionConfig(directory=tmp_path / name)) for name in ("first", "second"))
    with first, second:
        first.run_spec(build_user_spec(UserJob(["true"], env={"A_TOKEN": "only-in-first"}), first.redactor))
        first.cancel_runs()
        with pytest.raises(RunCancelled):
            first.run_spec(build_user_spec(UserJob(["true"]), first.redactor))
        result = second.run_spec(build_user_spec(UserJob(["echo", "only-in-first"]), second.redactor))
    assert result.repeat.endswith("echo only-in-first")
    stored = [json.loads(Path(tmp_path, name, "results.json").read_text()) for name in ("first", "second")]
    assert [(len(session["runs"]), session["interrupted"]) for session in stored] == [(1, True), (1, False)]
