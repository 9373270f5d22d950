"""Records what the kernel knows about the waits of the processes that are alive at the verdict."""

from typing import override

from failstop.supervisor.collectors.base import Collector, CollectorContext
from failstop.supervisor.linux import procfs, waits
from failstop.supervisor.processes.tree import Usage


class WaitCollector(Collector):
    """It runs before the stacks are read, because that interrupts each wait."""

    check = "waits"

    def __init__(self, context: CollectorContext) -> None:
        super().__init__(context)
        self._last_runs: dict[int, tuple[float, float]] = {}  # by pid: the main thread's CPU time, and when it changed

    @override
    def take_sample(self, now: float, usage: Usage) -> None:
        last_runs = {}
        for pid in self.context.tree.members.keys() & usage.threads.keys():
            running_s, changed_s = self._last_runs.get(pid, (-1.0, now))
            has_run = usage.threads[pid].running_s != running_s
            last_runs[pid] = usage.threads[pid].running_s, now if has_run else changed_s
        self._last_runs = last_runs

    @override
    def collect_evidence(self) -> None:
        if not (alive := self.record.alive):
            return
        awaited_locks = waits.find_awaited_locks({process.pid for process in alive})
        for process in alive:
            stat = procfs.read_stat(process.pid)
            process.is_fork = bool(stat and stat.is_fork) and process.parent is not None
            process.is_deadlocked = waits.is_deadlocked(process.pid)
            process.reads_pipe = waits.is_reading_pipe(process.pid)
            process.held_locks = tuple(waits.list_held_locks(process.pid))
            process.awaited_lock = awaited_locks.get(process.pid)
            if process.pid in self._last_runs:
                process.active_s = self._last_runs[process.pid][1]
