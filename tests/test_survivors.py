"""No process survives a run, however it detaches and however failstop exits. Other processes are unaffected."""

import json
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from failstop.supervisor.linux import procfs
from support import ReadyPipe, create_tag, find_pids_by_tag, format_verdict, wait_until

CLEANUP_TIMEOUT_S = 30
DETACH_METHODS = {
    "setsid": "if not os.fork(): os.setsid(); signal.pause()",
    "double fork": "if not os.fork(): os.setsid(); os.fork() and os._exit(0); signal.pause()",
    "stopped": "if not os.fork(): os.setsid(); os.kill(os.getpid(), signal.SIGSTOP); signal.pause()",
    "ignores SIGTERM": "signal.signal(signal.SIGTERM, signal.SIG_IGN)\nif not os.fork(): signal.pause()",
    "no environment": "subprocess.Popen([sys.executable, '-c', 'import signal; signal.pause()', sys.argv[1]], env={})",
    "forked by a thread": "t = threading.Thread(target=lambda: os.fork() or signal.pause()); t.start(); t.join()",
    "leader has exited": (
        "if not os.fork(): threading.Thread(target=signal.pause).start(); import ctypes; "
        "ctypes.CDLL(None).pthread_exit(0)"
    ),
    "chain of forks": (
        "if not os.fork():\n    for _ in range(20000): os.fork() and os._exit(0); os.setsid()\n    signal.pause()"
    ),
    "1000 children": "for _ in range(1000): os.posix_spawnp('sleep', [sys.argv[1], '600'], {})",
}


@pytest.mark.parametrize("detach_source", DETACH_METHODS.values(), ids=DETACH_METHODS)
@pytest.mark.parametrize(("last_statement", "finding"), [("os._exit(1)", "orphans"), ("signal.pause()", "hang")])
def test_nothing_survives_a_run(failstop, script, detach_source, last_statement, finding):
    tag = create_tag()
    job = [*script(f"{detach_source}\nprint('FAULT'); {last_statement}"), tag]
    result = failstop.run(job, fault_line="FAULT", within=60 if finding == "orphans" else 0.2, settle=0.2)
    assert format_verdict(result) == f"violated {finding}"
    assert find_pids_by_tag(tag) == []
    assert not any(os.path.exists(f"/proc/{process.pid}") for process in result.record.alive)


def test_an_orphan_that_forks_faster_than_it_can_be_sampled_is_found_every_time(failstop, script):
    """A scan of /proc alone misses it in about one run of three."""
    python, path = script(f"{DETACH_METHODS['chain of forks']}\nprint('FAULT'); os._exit(1)")
    verdicts = {format_verdict(failstop.run([python, "-S", path], fault_line="FAULT", settle=0.02)) for _ in range(25)}
    assert verdicts == {"violated orphans"}


@pytest.fixture
def signal_ignoring_job(script, tmp_path):
    """A job that succeeds in its first run. In its second, it and its daemon ignore the stop signals and block."""
    ready_pipe, tag = ReadyPipe(tmp_path / "ready"), create_tag()
    job = script(f"""
        if not os.path.exists("{tmp_path}/once"):
            open("{tmp_path}/once", "w"); sys.exit(0)
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP: signal.signal(number, signal.SIG_IGN)
        if not os.fork():
            os.setsid(); signal.pause()
        open("{ready_pipe.path}", "w").write(f"{{os.getppid()}} {{os.environ['FAILSTOP_MARKS']}}")
        signal.pause()
    """)
    return [*job, tag], tag, ready_pipe


def assert_cleaned_up(tag, worker_pid, marks_path):
    assert wait_until(lambda: not find_pids_by_tag(tag), CLEANUP_TIMEOUT_S), find_pids_by_tag(tag)
    assert wait_until(lambda: not procfs.read_file(f"/proc/{worker_pid}/cmdline"), CLEANUP_TIMEOUT_S)
    assert wait_until(lambda: not Path(marks_path).parent.exists(), CLEANUP_TIMEOUT_S)


def read_stored_outcomes(directory):
    return [json.loads(path.read_text())["runs"][0]["outcome"] for path in sorted(directory.rglob("result.json"))]


def start_module(command, directory):
    return subprocess.Popen(
        [sys.executable, "-m", *command],
        cwd=directory,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env={**os.environ, "PYTEST_ADDOPTS": f"--basetemp={directory}/inner"},
    )


STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


@pytest.mark.parametrize("number", STOP_SIGNALS)
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_survives_the_termination_of_failstop(signal_ignoring_job, tmp_path, number, kill):
    job, tag, ready_pipe = signal_ignoring_job
    process = start_module(["failstop", "run", "--repeat=2", "--", *job], tmp_path)
    worker_pid, marks_path = ready_pipe.wait().split()
    kill(process.pid, number)
    assert_cleaned_up(tag, worker_pid, marks_path)
    assert process.wait() == -number
    assert read_stored_outcomes(tmp_path) == ["held", "error"]


@pytest.fixture
def project(signal_ignoring_job, tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import os, pathlib\n"
        "def test_job(failstop):\n"
        "    pathlib.Path('pid').write_text(str(os.getpid()))\n"
        f"    failstop.check({signal_ignoring_job[0]!r}, repeat=2)\n"
    )
    return tmp_path


@pytest.mark.parametrize("number", STOP_SIGNALS)
@pytest.mark.parametrize("target", ["pytest", "controller", "worker"])
def test_nothing_survives_the_termination_of_pytest(signal_ignoring_job, project, number, target):
    _, tag, ready_pipe = signal_ignoring_job
    xdist_options = [] if target == "pytest" else ["-n1", "--max-worker-restart=0"]
    process = start_module(["pytest", *xdist_options], project)
    worker_pid, marks_path = ready_pipe.wait().split()
    os.kill(int((project / "pid").read_text()) if target == "worker" else process.pid, number)
    assert_cleaned_up(tag, worker_pid, marks_path)
    assert process.wait() != 0
    assert read_stored_outcomes(project) == ["held", "error"]


# Starts pytest-timeout's own timer on SIGUSR1, and not at the start of the test.
DEFERRED_TIMER_CONFTEST = """
import signal, pytest_timeout
def pytest_timeout_set_timer(item, settings):
    signal.signal(signal.SIGUSR1, lambda *_: pytest_timeout.pytest_timeout_set_timer(item, settings))
    return True
"""


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_nothing_survives_pytest_timeout(signal_ignoring_job, project, method):
    _, tag, ready_pipe = signal_ignoring_job
    (project / "conftest.py").write_text(DEFERRED_TIMER_CONFTEST)
    process = start_module(["pytest", "--timeout=0.1", f"--timeout-method={method}"], project)
    worker_pid, marks_path = ready_pipe.wait().split()
    process.send_signal(signal.SIGUSR1)
    assert process.wait() == 1
    assert_cleaned_up(tag, worker_pid, marks_path)


@pytest.mark.parametrize("target", ["worker", "server"])
def test_nothing_survives_the_death_of_a_supervisor(signal_ignoring_job, tmp_path, target):
    job, tag, ready_pipe = signal_ignoring_job
    process = start_module(["failstop", "run", "--repeat=2", "--", *job], tmp_path)
    worker_pid, marks_path = ready_pipe.wait().split()
    os.kill(int(worker_pid) if target == "worker" else procfs.read_stat(int(worker_pid)).parent, signal.SIGKILL)
    assert_cleaned_up(tag, worker_pid, marks_path)
    assert process.wait() == 3


@pytest.mark.parametrize("namespaces", [True, False])
def test_an_unrelated_process_is_neither_affected_nor_reported(failstop, script, namespaces):
    prefix = f"/dev/shm/failstop-test-{uuid.uuid4().hex}"
    file_creator = script(f"""
        import itertools, select
        for number in itertools.count():
            open(f"{prefix}-{{number}}", "w").close()
            if select.select([0], [], [], 0.05)[0]: sys.exit(print(number + 1))
    """)
    job = script(f"""
        import glob
        print("FAULT")
        initial_count = len(glob.glob("{prefix}-*"))
        while len(glob.glob("{prefix}-*")) < initial_count + 2: time.sleep(0.01)
        subprocess.run([sys.executable, "-c", ""])  # forces a sample after the new files have appeared
        sys.exit(1)
    """)
    try:
        with subprocess.Popen(file_creator, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as unrelated_process:
            with ThreadPoolExecutor(8) as pool:
                results = list(
                    pool.map(lambda _: failstop.run(job, fault_line="FAULT", namespaces=namespaces), range(8))
                )
            file_count = int(unrelated_process.communicate()[0])
        assert [format_verdict(result) for result in results] == ["held"] * 8
        assert unrelated_process.pid not in {process.pid for result in results for process in result.record.processes}
        assert len(list(Path("/dev/shm").glob(f"{Path(prefix).name}-*"))) == file_count
    finally:
        for path in Path("/dev/shm").glob(f"{Path(prefix).name}-*"):
            path.unlink()


def test_a_hung_jobs_semaphores_do_not_stay_in_a_shared_dev_shm(failstop, script):
    job = script("""
        import multiprocessing
        lock = multiprocessing.get_context("spawn").Lock()
        print("FAULT", lock._semlock.name); signal.pause()
    """)
    result = failstop.run(job, fault_line="FAULT", within=1, namespaces=False)
    name = result.record.streams[0].tail.split()[1]
    assert format_verdict(result) == "violated hang"
    assert not Path(f"/dev/shm/sem.{name.lstrip('/')}").exists()
