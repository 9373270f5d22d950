"""Converts samples of the job's processes into one `Activity` per tick, the input of `DelayTracker`."""

from collections.abc import Iterable
from dataclasses import dataclass

from failstop.model.record import Process
from failstop.supervisor.linux.procfs import Stat, ThreadTimes
from failstop.supervisor.timing.delays import Activity, Parentage

_MAX_REAP_DELAY_S = 0.25  # a parent that leaves a zombie for longer was not waiting for it


@dataclass
class _Counters:
    """The cumulative counters of one process, up to the values already reported in an `Activity`."""

    sample_count: int = 0
    wait_s: float = 0.0
    child_cpu_s: float = 0.0
    child_fault_count: int = 0


class ActivityRecorder:
    def __init__(self) -> None:
        self._activity = Activity()
        self._counters: dict[int, _Counters] = {}

    def record_start(self, pid: int, parent: int | None) -> None:
        self._counters[pid] = _Counters()
        if parent is not None:
            self._activity.started.append(Parentage(pid, parent))

    def record_sample(self, pid: int, stat: Stat | None, main_thread: ThreadTimes | None) -> None:
        counters, activity = self._counters[pid], self._activity
        counters.sample_count += 1
        if main_thread:
            activity.wait_s[pid] = activity.wait_s.get(pid, 0.0) + max(0.0, main_thread.waiting_s - counters.wait_s)
            counters.wait_s = main_thread.waiting_s
        if stat and stat.reaped_faults > counters.child_fault_count:
            activity.unseen_child_cpu_s[pid] = max(0.0, stat.reaped_cpu_s - counters.child_cpu_s)
            counters.child_cpu_s += activity.unseen_child_cpu_s[pid]
            counters.child_fault_count = stat.reaped_faults

    def record_reaping(
        self, process: Process, stat: Stat | None, now: float, is_filter: bool, siblings_are_filters: Iterable[bool]
    ) -> None:
        is_short_command = self._counters.pop(process.pid).sample_count <= 1 and not process.status
        if not stat or stat.parent not in self._counters or is_short_command:
            return  # a short command is accounted for in `unseen_child_cpu_s`
        assert process.ended_s is not None
        self._counters[stat.parent].child_cpu_s += stat.cpu_s
        was_awaited = (process.status or 0) >= 0 and now - process.ended_s <= _MAX_REAP_DELAY_S
        if was_awaited and (not is_filter or all(siblings_are_filters)):
            self._activity.awaited.append(Parentage(process.pid, stat.parent, is_filter))

    def take_activity(self) -> Activity:
        activity, self._activity = self._activity, Activity()
        return activity
