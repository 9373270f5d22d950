"""Properties of the time limits, on a simulated machine."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.model.faults import Trigger
from failstop.model.job_spec import JobSpec, Timeouts
from failstop.model.plan import Plan
from failstop.model.record import Process, StopReason
from failstop.supervisor.linux.procfs import Load, ThreadTimes
from failstop.supervisor.processes.tree import Usage
from failstop.supervisor.timing.delays import Activity, DelayTracker, Parentage
from failstop.supervisor.timing.timekeeper import Timekeeper

MAIN_PID, WITHIN_S, CPU_COUNT, SLICE_S, POLL_S = 1, 1.0, 2, 0.003, 0.01
LOADS = st.integers(CPU_COUNT, 4 * CPU_COUNT)
POLLER_COUNTS = st.sampled_from([0, 1, 8, 100])


def create_timekeeper(trigger=Trigger.LINE, **fields):
    plan = Plan(job=JobSpec(), processes=(), output_directory="", trigger=trigger, within_s=WITHIN_S, **fields)
    return Timekeeper(plan)


def start_at_fault(**fields):
    keeper = create_timekeeper(**fields)
    keeper.set_fault(0.0)
    return keeper


def advance_until(keeper, end_s, is_blocked=False):
    """Simulate a sleeping job on an idle machine until the wall time `end_s`. Return the limit that it reaches."""
    wall = 0.0
    while wall < end_s:
        wall = min(keeper.get_next_tick(), end_s)
        keeper.tick(wall, Usage({MAIN_PID: ThreadTimes(0, 0)}, blocked=is_blocked), Load(0, CPU_COUNT))
        if ending := keeper.find_reached_limit(list):
            return ending
    return None


def simulate_run(compute_s, sleep_s, load, poller_count):
    """After its fault a job computes, sleeps and exits, beside `load` CPU load processes. Return its outcome."""
    keeper = start_at_fault()
    share, wall = CPU_COUNT / (load + 1), 0.0
    poller_wait_share = 0.03 * load  # as measured on Linux 7
    exit_s, waited_s = compute_s / share + sleep_s, 0.0
    while not (ending := keeper.find_reached_limit(list)):
        wall = min(keeper.get_next_tick(), exit_s)
        ran_s = min(wall * share, compute_s)
        main = ThreadTimes(ran_s, ran_s / share - ran_s, math.ceil(ran_s / SLICE_S))
        poller = ThreadTimes(wall * 0.001, wall * poller_wait_share, int(wall / POLL_S))
        threads = {MAIN_PID: main} | dict.fromkeys(range(2, 2 + poller_count), poller)
        usage = Usage(threads, activity=Activity(wait_s={MAIN_PID: main.waiting_s - waited_s}))
        waited_s = main.waiting_s
        keeper.tick(wall, usage, Load(load + round(poller_count * poller_wait_share), CPU_COUNT))
        if wall == exit_s:
            keeper.record_exit([Process(pid=MAIN_PID, started_s=0, ended_s=wall)])
            return "held" if all(overrun.is_explained for overrun in keeper.overruns) else "error"
    return "hang" if ending is StopReason.DEADLINE else "error"


@given(st.floats(0.01, 0.95), st.floats(0, 1), LOADS, POLLER_COUNTS)
def test_a_job_that_is_in_time_on_an_idle_machine_holds_under_any_load(total_s, compute_fraction, load, poller_count):
    assert simulate_run(total_s * compute_fraction, total_s * (1 - compute_fraction), load, poller_count) == "held"


@given(st.floats(1.02, 10), st.floats(0, 1), LOADS, POLLER_COUNTS)
def test_a_late_job_never_holds(total_s, compute_fraction, load, poller_count):
    assert simulate_run(total_s * compute_fraction, total_s * (1 - compute_fraction), load, poller_count) != "held"


@given(LOADS, POLLER_COUNTS)
def test_polling_threads_do_not_stop_the_clock(load, poller_count):
    assert simulate_run(0, 6 * WITHIN_S, load, poller_count) == "hang"


def test_a_job_that_has_been_runnable_since_its_fault_is_not_hung():
    keeper = start_at_fault()
    for wall, times in [(1.5, ThreadTimes(0, 0)), (3.0, ThreadTimes(0, 0)), (3.1, ThreadTimes(0.01, 3.09, 1))]:
        keeper.tick(wall, Usage({MAIN_PID: times}), Load(8, CPU_COUNT))
        assert keeper.find_reached_limit(lambda: [MAIN_PID]) is None


def test_a_parent_is_delayed_only_as_far_as_all_the_children_that_it_awaits_are():
    tracker, starved, sleeping = DelayTracker(0.0), Parentage(2, 1), Parentage(3, 1)
    tracker.update(1.0, Activity(wait_s={2: 0.75}, started=[starved, sleeping], awaited=[starved]), 1, 0)
    assert tracker.get_delay(1) == 0.75
    tracker.update(1.5, Activity(awaited=[sleeping]), 1, 0)
    assert tracker.get_delay(1) == 0


def test_the_deadline_is_measured_from_the_fault():
    keeper = create_timekeeper()
    assert advance_until(keeper, 10) is None
    keeper.set_fault(10)
    assert advance_until(keeper, 10 + 0.99 * WITHIN_S) is None
    assert advance_until(keeper, 10 + 1.01 * WITHIN_S) is StopReason.DEADLINE


def test_a_recovery_cancels_the_deadline():
    keeper = start_at_fault(trigger=Trigger.EXIT)
    assert advance_until(keeper, 0.5 * WITHIN_S) is None
    keeper.set_fault(None)
    assert advance_until(keeper, 10 * WITHIN_S) is None
    assert keeper.get_fair_seconds_since_fault() is None


def test_each_progress_line_restarts_the_stall_timeout():
    keeper = create_timekeeper(Trigger.EXIT, timeouts=Timeouts(stall_s=2))
    for wall in range(1, 31):
        assert advance_until(keeper, wall) is None
        keeper.record_progress()
    assert advance_until(keeper, 31.99) is None
    assert advance_until(keeper, 32.01) is StopReason.STALLED
    assert keeper.overruns == []


def test_descendants_have_the_settle_timeout_to_exit():
    keeper = start_at_fault(timeouts=Timeouts(settle_s=7))
    assert advance_until(keeper, 0.5) is None
    keeper.record_exit([Process(pid=MAIN_PID, started_s=0, ended_s=0.5)])
    assert advance_until(keeper, 7.49) is None
    assert advance_until(keeper, 7.51) is StopReason.EXITED


@pytest.mark.parametrize(("shares_disk", "expected"), [(True, None), (False, StopReason.DEADLINE)])
def test_a_disk_wait_stops_the_clock_only_if_the_disk_is_shared(shares_disk, expected):
    assert advance_until(start_at_fault(shares_disk=shares_disk), 4 * WITHIN_S, is_blocked=True) is expected


def test_a_gap_between_samples_counts_towards_the_deadline():
    keeper = start_at_fault()
    keeper.tick(3 * WITHIN_S, Usage(threads_exited=True), Load(0, CPU_COUNT))
    assert keeper.get_fair_seconds_since_fault() == pytest.approx(3 * WITHIN_S)
