"""A starved job is not hung, and a spinning one is. benchmarks/stress.py does this a thousand times."""

import contextlib
import os
import subprocess
import sys
from copy import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.analysis.verdict import judge_record
from failstop.model import Fails
from failstop.model.faults import Trigger
from failstop.model.record import Fault, Memory, Process, Record, StopReason
from failstop.model.redaction import Redactor
from failstop.model.user_job import UserJob
from failstop.reports.evidence import explain_result
from failstop.runner.planner import Runtime, build_plan
from failstop.supervisor.linux.procfs import ThreadTimes
from failstop.supervisor.pool import SupervisorPool
from failstop.supervisor.timing.clock import FairClock
from failstop.workflows.user_job import build_user_spec
from support import format_verdict

CPU = min(os.sched_getaffinity(0))
PIN_TO_CPU = f"os.sched_setaffinity(0, [{CPU}])"


@pytest.fixture
def cpu_load():
    """Six CPU load processes. Each has its own session, since the scheduler may divide a CPU between sessions."""
    source = f"import os\n{PIN_TO_CPU}\nwhile os.getppid() == {os.getpid()}: pass"
    processes = [subprocess.Popen([sys.executable, "-c", source], start_new_session=True) for _ in range(6)]
    yield
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.needs("schedstat")
@pytest.mark.usefixtures("cpu_load")
def test_a_starved_job_is_not_hung(failstop, script):
    """The job computes until it has waited 3 s for its CPU, which takes about 0.5 s of CPU time."""
    job = script(f"""
        def read_wait_seconds():
            with open("/proc/self/schedstat") as file: return int(file.read().split()[1]) / 1e9
        {PIN_TO_CPU}
        print("FAULT")
        subprocess.run([sys.executable, "-c", ""])  # blocks until the supervisor has read the line
        end_s = read_wait_seconds() + 3
        while read_wait_seconds() < end_s: pass
        os._exit(1)
    """)
    result = failstop.check(job, fault_line="FAULT", within=2)
    assert result.latency_s > 2
    assert result.record.fair_s < 2
    assert "--within 2 s was stretched to" in explain_result(result)


@pytest.mark.needs("schedstat")
@pytest.mark.usefixtures("cpu_load")
def test_a_spinning_job_is_hung_on_a_busy_machine(failstop, script):
    job = script(f"{PIN_TO_CPU}\nfor _ in range(2): os.fork()\nprint('FAULT')\nwhile True: pass")
    assert format_verdict(failstop.run(job, fault_line="FAULT", within=0.2)) == "violated hang"


@pytest.mark.needs("schedstat")
@pytest.mark.usefixtures("cpu_load")
@pytest.mark.parametrize("start", ["threading.Thread(target=poll, daemon=True).start()", "os.fork() or poll()"])
@pytest.mark.parametrize(("exit_s", "allowed"), [(600, ["violated hang"]), (0.7, ["violated hang", "error"])])
def test_polling_on_a_busy_machine_does_not_excuse_a_late_job(failstop, script, start, exit_s, allowed):
    job = script(f"""
        import failstop_probe
        {PIN_TO_CPU}
        def poll(parent=os.getpid()):
            while parent in (os.getpid(), os.getppid()): time.sleep(0.01)
            os._exit(0)
        for _ in range(30): {start}
        print("FAULT")
        failstop_probe.announce_start()  # blocks until the supervisor has read the line, and costs no CPU time
        time.sleep({exit_s}); os._exit(1)
    """)
    assert format_verdict(failstop.run(job, fault_line="FAULT", within=0.5)) in allowed


@pytest.mark.parametrize(
    ("shares_disk", "wait_command", "expected"),
    [
        (True, "sleep 3", StopReason.EXITED),
        # py-spy attaches only after the verdict, and then blocks for as long as the job is in state D.
        (False, "while grep -q ^TracerPid:.0 /proc/$PPID/status; do sleep 0.01; done", StopReason.DEADLINE),
    ],
    ids=["shared", "not shared"],
)
def test_a_disk_wait_is_excused_only_during_environment_builds(script, tmp_path, shares_disk, wait_command, expected):
    """The wait is emulated. posix_spawn holds its caller in the same state, D, until the child has opened the FIFO."""
    os.mkfifo(tmp_path / "fifo")
    writer = f"until grep -q ^State:.D /proc/$PPID/status; do sleep 0.01; done; echo FAULT; {wait_command}; : > fifo"
    command = script(f"""
        subprocess.Popen(["sh", "-c", {writer!r}])
        os.posix_spawnp("true", ["true"], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)])
        os._exit(1)
    """)
    spec = build_user_spec(UserJob(command, cwd=tmp_path, fault_line="FAULT", within=1.5), Redactor({}))
    plan = replace(build_plan(spec, Runtime(), tmp_path), shares_disk=shares_disk)
    with contextlib.closing(SupervisorPool()) as pool:
        record = pool.supervise_run(plan)
    assert record.fault
    assert record.ending is expected


def build_exit_record(fair_s):
    """Return the record of a failing exit that the supervisor saw `fair_s` after the fault."""
    return Record(
        trigger=Trigger.LINE,
        ending=StopReason.EXITED,
        fault=Fault(1.0),
        fair_s=fair_s,
        processes=[Process(pid=10, started_s=0, ended_s=1.0 + fair_s, status=1)],
        memory=Memory(),
    )


def test_an_exit_that_is_seen_long_after_the_deadline_is_an_error():
    verdict = judge_record(Fails(within=2), build_exit_record(fair_s=3.0))
    assert verdict.outcome == "error"
    assert verdict.reason.startswith("the supervisor was not running at the deadline")


def test_an_exit_that_is_seen_at_the_deadline_holds():
    assert judge_record(Fails(within=2), build_exit_record(fair_s=2.0)).outcome == "held"


def test_a_late_exit_does_not_hold_while_the_supervisor_is_stopped(failstop):
    """The job stops its supervisor worker and server. Its child resumes them after the job has exited."""
    job = """
        server=$(cut -d' ' -f4 /proc/$PPID/stat)
        echo FAULT; "$0" -c ""  # blocks until the supervisor has read the line
        kill -STOP $server $PPID  # the server first, or it would resume the worker
        (until grep -q ^State:.Z /proc/$$/status; do sleep 0.01; done; kill -CONT $PPID $server) &
        sleep 2.5; exit 1
    """
    result = failstop.run(["sh", "-c", job, sys.executable], fault_line="FAULT", within=2)
    assert result.record.verdict_s - result.record.fault.at_s >= 2
    assert format_verdict(result) in ("error", "violated hang")


@given(st.lists(st.tuples(st.floats(0.001, 1), st.floats(0, 1), st.floats(0, 1)), min_size=1))
def test_the_fair_clock_lies_between_a_threads_cpu_time_and_the_wall_clock(ticks):
    clock, wall, running, waiting = FairClock(), 0.0, 0.0, 0.0
    for elapsed, busy, starved in ticks:
        wall, running, waiting = wall + elapsed, running + elapsed * busy, waiting + elapsed * (1 - busy) * starved
        clock.tick(wall, {1: ThreadTimes(running, waiting)})
    assert clock.now == pytest.approx(wall - waiting, abs=1e-6)
    assert running - 1e-6 <= clock.now <= wall + 1e-6


def test_cpu_time_after_a_refunded_wait_advances_the_clock():
    clock = FairClock()
    for cycle in range(10):  # it waits for 1 s, which the kernel accounts for only when it runs for 0.1 s
        clock.tick(1.1 * cycle + 1, {1: ThreadTimes(0.1 * cycle, cycle, cycle)})
        clock.tick(1.1 * (cycle + 1), {1: ThreadTimes(0.1 * (cycle + 1), cycle + 1, cycle + 1)})
    assert 1 <= round(clock.now, 6) <= 2


def test_a_wait_that_is_accounted_late_is_refunded():
    clock = FairClock()
    for wall, waited in [(1, 0), (2, 0), (3, 3)]:
        clock.tick(wall, {1: ThreadTimes(0, waited)})
    assert clock.now == 0


@pytest.mark.parametrize(("has_waited", "expected_fair_s"), [(True, 0.2), (False, 0.8)])
def test_cpu_times_are_summed_for_sequential_stages_but_not_for_ranks_that_share_a_cpu(has_waited, expected_fair_s):
    clock, times = FairClock(), dict.fromkeys(range(4), ThreadTimes(0.0, 0.0))
    for tick in range(16):  # each thread in turn runs for half a tick, and its wait is accounted then
        before = times[tick % 4]
        wait_s = 0.05 + 0.1 * min(tick, 3) if has_waited else 0.0
        times = times | {tick % 4: ThreadTimes(before.running_s + 0.05, before.waiting_s + wait_s)}
        clock.tick((tick + 1) / 10, times, supervisor_delay_s=0.1)
    assert clock.now == pytest.approx(expected_fair_s)
