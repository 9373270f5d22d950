"""Faults injected into plain Python jobs, the decision whether they were delivered, and the probe's transparency."""

import os
import re
import signal
import subprocess
import sys

import pytest

from failstop.analysis.delivery import get_undelivered_reason
from failstop.analysis.verdict import judge_record
from failstop.model import Fails
from failstop.model.events import FaultInjected, PointReached
from failstop.model.faults import Trigger
from failstop.model.injection import parse_injection
from failstop.model.record import Fault, Memory, Process, Record, StopReason
from support import format_verdict, read_log, reset_signals

STEPS = """
    def step(number):
        print("step", number, flush=True)
    for number in range(1, 6):
        step(number)
"""
# Unlike signal.pause(), this cannot miss a signal that arrives just before it blocks.
BLOCKING_STEPS = f"{STEPS}    while True: time.sleep(0.05)"
CHILD = """
    import multiprocessing
    def work(): pass
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(); child.join()
"""


@pytest.mark.parametrize(
    ("fault", "status", "expected"),
    [
        ("kill", -9, "held"),
        ("segv", -11, "held"),
        ("SIGTERM", -15, "held"),
        ("usr1", -10, "held"),
        ("SIGINT", -2, "held"),
        ("raise", 1, "held"),
        ("exit0", 0, "violated false-success wrong-error"),
        pytest.param("oom", -9, "held", marks=pytest.mark.needs("cgroup")),
    ],
)
@pytest.mark.parametrize("injection_point", ["call=step,nth=3", "line=step 5", "after=0.5"])
def test_each_fault_at_each_kind_of_injection_point(failstop, script, fault, status, expected, injection_point):
    specs = [f"{fault}:{injection_point}"]
    if injection_point.startswith("after"):
        # Injections fire in order, so an ignored signal defers the fault until the interpreter has started.
        specs.insert(0, "SIGWINCH:line=step 5")
    result = failstop.run(script(BLOCKING_STEPS), inject=specs)
    assert format_verdict(result) == expected, result.summary
    assert result.record.launched[0].status == status
    assert result.realism == "injected"
    assert result.record.oom_kills == (1 if fault == "oom" else None)
    if injection_point.startswith("call"):
        assert read_log(result) == "step 1\nstep 2\n"


def test_a_delayed_fault_is_not_injected_early(failstop):
    assert failstop.check(["sleep", "600"], inject="kill:after=0.5").record.fault.at_s >= 0.5


def test_a_frozen_job_is_a_hang_that_shows_as_stopped(failstop, script):
    result = failstop.run(script(BLOCKING_STEPS), inject="freeze:call=step", within=0.3)
    assert format_verdict(result) == "violated hang"
    assert result.record.launched[0].state == "T"


def test_only_the_peers_of_a_frozen_rank_have_to_exit(failstop, tmp_path):
    job = """
        if [ $RANK = 1 ]; then echo $$ > pid; echo ready; exec sleep 600; fi
        until [ -s pid ] && grep -q '^State:.T' /proc/$(cat pid)/status; do sleep 0.01; done
        echo Timed out; exit 1
    """
    result = failstop.check(["sh", "-c", job], ranks=2, inject="freeze:rank=1,line=ready", settle=0.1, cwd=tmp_path)
    assert [process.status for process in result.record.launched] == [1, None]


def test_only_the_target_rank_is_killed(failstop, script):
    result = failstop.run(script(BLOCKING_STEPS), ranks=3, inject="kill:rank=1,call=step,nth=2", within=0.5)
    assert [process.status for process in result.record.launched] == [None, -9, None]
    assert re.match(r"rank 1 died of SIGKILL \d+\.\d s ago; ", result.summary), result.summary


@pytest.mark.parametrize(
    ("report", "expected"),
    [("f'worker ended with exit code {child.exitcode}'", "held"), ("'something failed'", "violated wrong-error")],
)
def test_a_fault_has_a_default_error_pattern(failstop, script, report, expected):
    job = script(f"{CHILD}    sys.exit({report})")
    assert format_verdict(failstop.run(job, inject="kill:call=work")) == expected


def test_what_the_job_printed_before_the_fault_is_not_its_error(failstop, script):
    job = script(f"    print('we handle SIGKILL')\n{CHILD}    sys.exit(1)")
    for _ in range(10):
        assert format_verdict(failstop.run(job, inject="kill:call=work")) == "violated wrong-error"


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        ("Second.go", "first"),
        ("job.First.go", ""),
        ("json.dumps", "first second"),
        ("each,nth=2", "first second {} 0 1"),
    ],
)
def test_a_function_is_found_by_any_of_its_names(failstop, script, name, expected_output):
    job = script("""
        from json import dumps
        class First:
            def go(self): print("first")
        class Second:
            def go(self): print("second")
        def each(): yield 0; yield 1
        First().go(); thread = threading.Thread(target=Second().go); thread.start(); thread.join(); print(dumps({}))
        print(*each()); print(*each())
    """)
    assert " ".join(read_log(failstop.check(job, inject=f"kill:call={name}")).split()) == expected_output


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(("size", "expected"), [(4096, "held"), (0, "error")])
def test_a_full_dev_shm_is_a_fault_only_for_a_job_that_needs_some(failstop, script, size, expected):
    job = script(f"""
        import tempfile
        def work(): tempfile.TemporaryFile(dir="/dev/shm", buffering=0).write(bytes({size}))
        work()
    """)
    assert format_verdict(failstop.run(job, inject="shm-full:call=work")) == expected


@pytest.mark.parametrize(
    ("spec", "flags", "expected_message"),
    [
        ("kill:call=step,nth=9", [], "the main process reached 5"),
        ("kill:call=stepp", [], "none was made"),
        ("kill:step=1", [], "waited for optimizer step 1"),
        ("kill:rank=1,call=step", [], "there is no rank 1; no ranks were seen"),
        ("kill:worker=0,line=step", [], "there is no worker 0; no workers were seen"),
        ("kill:line=epoch", [], "no line matched /epoch/"),
        ("kill:call=step", ["-I"], "no Python process loaded the probe"),
    ],
)
def test_a_fault_that_is_not_delivered_is_an_error_with_a_reason(failstop, script, spec, flags, expected_message):
    python, path = script(STEPS)
    result = failstop.run([python, *flags, path], inject=spec)
    assert result.outcome == "error"
    assert expected_message in result.summary


def build_kill_record(status, was_signal_sent):
    """Return the record of a job that exits with `status` after it has reached the injection point of a kill."""
    events, fault = [PointReached(at_s=1.0, injection=0)], None
    if was_signal_sent:
        events.append(FaultInjected(at_s=1.0, pid=10, injection=0))
        fault = Fault(1.0, 10, note="the main process was sent SIGKILL", signal=signal.SIGKILL)
    return Record(
        trigger=Trigger.MARK,
        ending=StopReason.EXITED,
        injections=(parse_injection("kill:line=last"),),
        events=events,
        fault=fault,
        processes=[Process(pid=10, started_s=0, ended_s=1.1, status=status)],
        memory=Memory(),
    )


@pytest.mark.parametrize(
    ("status", "was_signal_sent", "expected_reason"),
    [
        (0, True, "the main process exited with status 0 before it could be killed"),
        (1, True, "the main process exited with status 1 before it could be killed"),
        (0, False, "the injection point of kill:line=last was reached, but no running process matches its target"),
    ],
)
def test_a_job_that_exits_just_before_its_kill_is_an_error(status, was_signal_sent, expected_reason):
    verdict = judge_record(Fails(within=5), build_kill_record(status, was_signal_sent))
    assert verdict.outcome == "error"
    assert expected_reason in verdict.reason


def test_a_kill_that_ends_its_target_is_delivered():
    record = build_kill_record(-signal.SIGKILL, was_signal_sent=True)
    assert get_undelivered_reason(record) is None
    assert judge_record(Fails(within=5), record).outcome == "held"


def test_a_race_between_an_exit_and_a_kill_is_judged_by_the_exit_status(failstop):
    # The control: if the job does not exit, the same injection has to kill it.
    control = failstop.check(["sh", "-c", "echo last line; exec sleep 600"], inject="kill:line=last", startup=60)
    assert control.record.launched[0].status == -signal.SIGKILL

    expected_verdicts = {-signal.SIGKILL: "held", 0: "error"}
    for _ in range(100):
        result = failstop.run(["echo", "last line"], inject="kill:line=last")
        assert format_verdict(result) == expected_verdicts[result.record.launched[0].status], result.summary
        assert any(isinstance(event, PointReached) for event in result.record.events), result.summary


def test_the_probe_does_not_change_the_jobs_interpreter_state(failstop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = 'the job has its own'")
    (tmp_path / "print_state.py").write_text(
        "import sys\n"
        "modules = [name for name in sys.modules if not name.startswith('failstop_') and name != 'atexit']\n"
        "import os, signal, sitecustomize\n"
        "handlers = [str(signal.getsignal(number)) for number in signal.valid_signals() - {signal.SIGRTMAX - 4}]\n"
        "print(sitecustomize.OWN, modules, sys.path, handlers, len(os.listdir('/proc/self/task')))\n"
        "def last(): pass\n"
        "last()\n"
    )
    job, env = [sys.executable, tmp_path / "print_state.py"], {"PYTHONPATH": str(tmp_path)}
    unprobed = subprocess.run(job, env=os.environ | env, capture_output=True, text=True, preexec_fn=reset_signals)
    probed = failstop.check(job, env=env, inject="raise:call=last")
    assert read_log(probed) == read_log(failstop.check(job, env=env)) == unprobed.stdout
    assert read_log(probed).startswith("the job has its own")


@pytest.mark.parametrize(
    ("after_failure", "spec", "expected"),
    [
        ("attempt()", "kill:call=work", "held"),
        ("sys.exit(1)", "kill:call=work", "violated wrong-status"),
        ("pass", "kill:call=work", "violated false-success"),
        ("pass", "SIGWINCH:call=work", "error"),
    ],
)
def test_recovery_is_a_contract(failstop, script, after_failure, spec, expected):
    job = f"""
        def work(): print("finished", flush=True)
        def attempt():
            if not (child := os.fork()): work(); os._exit(0)
            return os.waitpid(child, 0)[1]
        if attempt(): {after_failure}
    """
    assert format_verdict(failstop.run(script(job), inject=spec, recovers=True, proof="finished")) == expected


def test_a_mark_of_the_jobs_own_does_not_start_the_clock_of_an_injection(failstop, script):
    job = script("""
        import failstop_probe
        def work(): pass
        failstop_probe.mark("fault", "the job's own mark")
        subprocess.run([sys.executable, "-c", ""])  # blocks until the supervisor has read the mark
        work()
    """)
    record = failstop.check(job, inject="raise:call=work").record
    [injected] = [event for event in record.events if isinstance(event, FaultInjected)]
    assert record.fault.note == "the main process raised an exception"
    assert record.fault.at_s == injected.at_s
