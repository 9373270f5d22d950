"""Asks the probe of each live process for a snapshot."""

import re
import time
from typing import override

from failstop.model.record import Process
from failstop.probe.failstop_probe import SNAPSHOT_SIGNAL
from failstop.supervisor.collectors.base import Collector
from failstop.supervisor.faults.probe_channel import ProbeChannel
from failstop.supervisor.linux import procfs, waits
from failstop.supervisor.processes.tree import ProcessTree

# The waits that a snapshot explains. Any other would only be interrupted by the signal.
_EXPLAINED_FILE = re.compile(r"/(?:threading\.py$|asyncio/|filelock/|filelock\.py$)")
_TIMEOUT_S, _POLL_S, _IDLE_POLL_COUNT = 5.0, 0.005, 6
_RESUMED_CPU_S = 0.015  # two clock ticks, of which the first may have been nearly complete


class SnapshotCollector(Collector):
    check = "snapshots"

    @override
    def collect_evidence(self) -> None:
        requested_s = self.record.verdict_s
        resume_deadline = time.monotonic() + _TIMEOUT_S
        alive = self.record.unexpectedly_alive
        pending = [process for process in alive if self._request_snapshot(process, resume_deadline)]
        deadline, idle_count = time.monotonic() + _TIMEOUT_S, 0
        # A process whose threads all sleep is not going to answer: its wait is in native code, or holds the GIL.
        while pending and idle_count < _IDLE_POLL_COUNT and time.monotonic() < deadline:
            self.context.sleep(_POLL_S)
            has_read = self.context.read_reports()
            pending = [process for process in pending if not (process.snapshot and process.snapshot.at_s > requested_s)]
            if has_read:
                deadline = time.monotonic() + _TIMEOUT_S
            idle_count = 0 if has_read or any(map(_is_runnable, pending)) else idle_count + 1

    def _request_snapshot(self, process: Process, resume_deadline: float) -> bool:
        if process.state == "T" or process.is_helper:
            return False
        if self.context.channel.request_snapshot(process.pid):
            return True
        is_explained = not process.stack or any(_EXPLAINED_FILE.search(frame.file) for frame in process.stack[:8])
        has_handler = process.is_python and waits.catches_signal(process.pid, SNAPSHOT_SIGNAL)
        if not (is_explained and has_handler):
            return False
        if process.stack:
            self._wait_until_main_thread_resumes(process, resume_deadline)
        return self.context.tree.send_signal(process.pid, SNAPSHOT_SIGNAL)

    def _wait_until_main_thread_resumes(self, process: Process, deadline: float) -> None:
        """py-spy has paused the thread, which restarts its system call when it next runs.

        A signal that arrives before then does not interrupt that call, so Python would never run the handler.
        """
        initial = current = procfs.read_thread_stat(process.pid)
        while initial and current and current.state == "R" and time.monotonic() < deadline:
            if current.cpu_s - initial.cpu_s > _RESUMED_CPU_S:
                return  # the thread is busy, and not in a wait
            self.context.sleep(_POLL_S)
            current = procfs.read_thread_stat(process.pid)


def request_rank_snapshots(tree: ProcessTree, channel: ProbeChannel, except_pid: int | None = None) -> None:
    """Call it when a collective times out: the launcher is about to kill the rank that its peers were waiting for.

    `except_pid` is the rank that has timed out, if it sends a snapshot by itself.
    """
    for pid, member in tree.members.items():
        member.is_snapshot_requested |= pid == except_pid
        if member.process.has_joined and not member.is_snapshot_requested:
            member.is_snapshot_requested = channel.request_snapshot(pid)


def _is_runnable(process: Process) -> bool:
    return any(procfs.read_thread_state(tid) in ("R", "D") for tid in procfs.list_threads(process.pid))
