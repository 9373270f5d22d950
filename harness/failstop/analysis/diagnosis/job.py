"""An index of a record's processes and events, so that the analysis takes linear time."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from failstop.model.events import AbortReported, ExceptionRaised, KillCalled, SignalReceived, TimeoutReported
from failstop.model.frames import Frame, Stack
from failstop.model.record import Process, Record

# A wait shorter than this may be an ordinary one of a job that is only slow.
MIN_WAIT_S = 0.5
# An exit has the time at which the scan that saw it began, which may precede the signal that caused it.
_MAX_SCAN_S = 0.1


class JobIndex:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.kill_calls = record.list_events(KillCalled)
        self.abort_reports = record.list_events(AbortReported)
        self.timeout_reports = record.list_events(TimeoutReported)
        self._parents: dict[int, Process] = {}  # by the id() of the child, here and below
        self._children: dict[int, list[Process]] = defaultdict(list)
        self._last_child_exit_times: dict[int, float] = {}
        self._exceptions: dict[int, list[ExceptionRaised]] = defaultdict(list)
        self._signals: dict[int, list[SignalReceived]] = defaultdict(list)
        self._by_pid: dict[int | None, Process] = {}
        for process in record.processes:  # a parent is always recorded before its children
            if parent := self._by_pid.get(process.parent):
                self._parents[id(process)] = parent
            if (parent := self.get_parent(process)) and not process.is_helper:
                self._children[id(parent)].append(process)
                last_exit_s = max(self.get_last_child_exit_time(parent), process.ended_s or 0.0)
                self._last_child_exit_times[id(parent)] = last_exit_s
            self._by_pid[process.pid] = process
        for event in record.events:
            if isinstance(event, ExceptionRaised):
                self._exceptions[id(self.find_process(event.pid))].append(event)
            elif isinstance(event, SignalReceived):
                self._signals[id(self.find_process(event.pid))].append(event)

    @cached_property
    def ranks(self) -> dict[int, Process]:
        """The last process of each rank. That is the program under a wrapper script, and a restarted rank."""
        by_rank = {process.rank: process for process in self.record.processes if process.rank is not None}
        return dict(sorted(by_rank.items()))

    @cached_property
    def working_processes(self) -> list[Process]:
        """The live processes, without the helper processes of runtimes unless only those are left."""
        return [process for process in self.record.alive if not process.is_helper] or self.record.alive

    def find_process(self, pid: int | None) -> Process | None:
        return self._by_pid.get(pid)

    def get_parent(self, process: Process) -> Process | None:
        """A fork server only starts children for its own parent, so it is skipped."""
        return next((ancestor for ancestor in self.list_ancestors(process) if not ancestor.is_helper), None)

    def list_ancestors(self, process: Process) -> Iterator[Process]:
        while parent := self._parents.get(id(process)):
            yield (process := parent)

    def is_ancestor(self, ancestor: Process, process: Process) -> bool:
        return any(other is ancestor for other in self.list_ancestors(process))

    def list_children(self, process: Process) -> list[Process]:
        """A helper process is not listed, and its own children are."""
        return self._children.get(id(process), [])

    def get_last_child_exit_time(self, process: Process) -> float:
        return self._last_child_exit_times.get(id(process), 0.0)

    def get_owning_rank(self, process: Process) -> int | None:
        """Return the rank of `process`, or else that of its nearest ancestor that has one."""
        family = (process, *self.list_ancestors(process))
        return next((other.rank for other in family if other.rank is not None), None)

    def get_exceptions(self, process: Process) -> list[ExceptionRaised]:
        return self._exceptions.get(id(process), [])

    def get_signals(self, process: Process) -> list[SignalReceived]:
        return self._signals.get(id(process), [])

    def find_sender(self, process: Process, number: int, at_s: float) -> Process | None:
        """Return the process of the job that sent signal `number` to `process` by `at_s`, if one did.

        The record has no process groups. A group usually consists of its leader and that one's descendants.
        """
        targets = {process.pid, *(-other.pid for other in (process, *self.list_ancestors(process)))}
        calls = (call for call in self.kill_calls if call.signal == number and call.target in targets)
        return next((self.find_process(call.pid) for call in calls if call.at_s <= at_s + _MAX_SCAN_S), None)

    def has_waited(self, process: Process) -> bool:
        """Return whether the main thread of a live process has slept for long enough to count as blocked."""
        return process.active_s is not None and self.record.verdict_s - process.active_s >= MIN_WAIT_S


def get_stack(process: Process) -> Stack:
    """Return the main thread's stack at the verdict, or else the one that the probe has reported.

    A process that multiprocessing has forked still has the frames of its parent, which are left out.
    """
    stack = process.stack or (process.snapshot.stack if process.snapshot else ())
    return tuple(itertools.takewhile(lambda frame: not _is_bootstrap_frame(frame), stack)) or stack


def _is_bootstrap_frame(frame: Frame) -> bool:
    return frame.short_function == "_launch" and frame.file.endswith("/popen_fork.py")
