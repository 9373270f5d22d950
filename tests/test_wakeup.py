"""In-process faults that a signal delivers, at instructions where Python would lose the signal or the exception."""

import sys

import pytest

from failstop.analysis.inconclusive_cells import find_inconclusive_reason
from failstop.model.causes import RAISED_MESSAGE
from failstop.model.job_profile import build_job_profile
from failstop.supervisor.faults.wakeups import WAKEUP_SIGNAL
from support import format_verdict, get_arm_python, read_log

# The probe's handler runs inside this function, whatever the supervisor's latency.
RECEIVE_SIGNAL = f"""
import signal
def receive_signal(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [{WAKEUP_SIGNAL}])
    print("ready", flush=True)
    signal.sigwait([{WAKEUP_SIGNAL}])
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [{WAKEUP_SIGNAL}])
    signal.raise_signal({WAKEUP_SIGNAL})
"""
DISCARDING_CONTEXTS = {
    "finalizer": "type('Resource', (), {'__del__': receive_signal})()",
    "weakref": "import weakref; reference = weakref.ref(set(), receive_signal)",
    "fork": "os.register_at_fork(before=receive_signal); os.fork() or os._exit(0)",
}


@pytest.fixture
def run_until_ready(failstop, script):
    def run_code(code, fault="raise", python=sys.executable, **options):
        job = script(f"{RECEIVE_SIGNAL}\n{code}", python)
        return failstop.run(job, inject=f"{fault}:line=ready", startup=20, within=20, **options)

    return run_code


def test_a_signal_that_runs_no_handler_is_repeated(run_until_ready):
    """The job emulates a signal that arrives just before a blocking call: sigwait consumes it."""
    result = run_until_ready("signal.raise_signal = int; receive_signal(); time.sleep(600)")
    assert format_verdict(result) == "held", result.summary


@pytest.mark.parametrize(
    "startup_code",
    [
        "receive_signal()",
        """
import sys
def check_path(path):
    if path.endswith("job.py"):
        receive_signal()
    raise ImportError
sys.path_hooks.insert(0, check_path)
""",
    ],
    ids=["site", "path-hook"],
)
def test_an_exception_that_is_due_during_startup_reaches_the_job(run_until_ready, tmp_path, startup_code):
    """The job's own sitecustomize runs after the probe's."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(f"{RECEIVE_SIGNAL}\n{startup_code}")
    result = run_until_ready("time.sleep(600)", env={"PYTHONPATH": str(tmp_path / "site")})
    assert format_verdict(result) == "held", result.summary
    assert "sitecustomize" not in read_log(result, "stderr")


@pytest.mark.parametrize("python", ["current", pytest.param("3.8", marks=pytest.mark.runtimes)])
@pytest.mark.parametrize("context", DISCARDING_CONTEXTS)
def test_an_exception_that_python_discards_is_raised_again(run_until_ready, context, python):
    interpreter = sys.executable if python == "current" else get_arm_python("cpython_3111[fixed]")
    result = run_until_ready(f"{DISCARDING_CONTEXTS[context]}\ntime.sleep(600)", python=interpreter)
    assert format_verdict(result) == "held", result.summary
    assert read_log(result, "stderr").count(RAISED_MESSAGE) == 1


def test_an_exit_that_python_discards_is_repeated(run_until_ready):
    result = run_until_ready(f"{DISCARDING_CONTEXTS['finalizer']}\ntime.sleep(600)", fault="exit0")
    assert "hang" not in result.findings
    assert result.record.processes[0].status == 0


def test_an_exception_that_is_due_in_the_probe_reaches_the_job(run_until_ready):
    """The probe's hook of os.kill converts the target to int, and catches any exception."""
    target = "type('Target', (int,), {'__int__': lambda _: receive_signal() or 1})(os.getpgrp() + 2**22)"
    code = f"try: os.kill({target}, signal.SIGWINCH)\nexcept ProcessLookupError: time.sleep(600)"
    result = run_until_ready(code)
    assert format_verdict(result) == "held", result.summary


def test_an_exception_that_the_job_catches_is_not_raised_again(run_until_ready):
    """The job's own discarded exception is still printed."""
    code = "try: receive_signal()\nexcept RuntimeError: type('Resource', (), {'__del__': lambda _: 1 / 0})()"
    result = run_until_ready(code)
    assert result.findings[0] == "false-success"
    assert "ZeroDivisionError" in read_log(result, "stderr")


@pytest.mark.parametrize(
    "code",
    [
        "import atexit; atexit.register(receive_signal)",
        "import threading; threading._register_atexit(receive_signal)",
        f"""
class Resource:
    def __del__(self):
        try:
            receive_signal()
        finally:  # so that the repeated signal comes too late
            signal.pthread_sigmask(signal.SIG_BLOCK, [{WAKEUP_SIGNAL}])
Resource()
""",
    ],
    ids=["atexit", "threading", "last-statement"],
)
def test_an_exception_that_comes_after_the_main_program_is_no_violation(run_until_ready, code):
    result = run_until_ready(code)
    assert (format_verdict(result), "the main program ended before" in result.summary) == ("error", True)
    assert find_inconclusive_reason(result, build_job_profile(result.record)) in result.summary
