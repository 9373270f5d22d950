"""Decides when a continued system call has finished. Seccomp itself reports only the start of a call."""

import os
import time
from collections.abc import Callable

from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.paths import PathResolver
from failstop.supervisor.files.signatures import CallKind
from failstop.supervisor.linux import procfs, seccomp

_MIN_POLL_S, _MAX_POLL_S = 0.00005, 0.005
_MAX_CALL_CPU_S, _MIN_BYTES_PER_CPU_SECOND = 0.2, 20e6
_INPUT_TIMEOUT_S = 0.05
_INCREMENTAL_KINDS = frozenset({CallKind.FALLOCATE, CallKind.CLONE})  # their first effect is visible before they end


class RunningCall:
    """Create it while the call is still paused."""

    def __init__(self, call: FileCall, byte_count: int, resolver: PathResolver) -> None:
        self.has_returned = False  # set when the thread's next call is notified
        self.call, self._resolver, self._tid = call, resolver, call.notification.tid
        self._max_cpu_s = _MAX_CALL_CPU_S + byte_count / _MIN_BYTES_PER_CPU_SECOND
        self._initial_marker = self._read_marker()

    def wait_for_completion(self, is_cancelled: Callable[[], bool]) -> bool:
        """Return False if the call is waiting for its input, which another paused call may have to produce."""
        poll_s, start_time, initial_cpu_s = _MIN_POLL_S, time.monotonic(), None
        while not (self.has_returned or is_cancelled() or self._read_marker() != self._initial_marker):
            stat = procfs.read_thread_stat(self._tid)
            if not stat or stat.state in "ZXTt" or (stat.state != "R" and self._is_blocked_elsewhere()):
                break
            # A call without an effect leaves no marker, and /proc does not show where a running thread is.
            cpu_s = stat.cpu_s - stat.reaped_cpu_s
            initial_cpu_s = cpu_s if initial_cpu_s is None else initial_cpu_s
            if cpu_s - initial_cpu_s > self._max_cpu_s:
                break
            reads_input = self.call.signature.input_descriptor is not None
            if reads_input and stat.state == "S" and time.monotonic() - start_time > _INPUT_TIMEOUT_S:
                return False
            time.sleep(poll_s)
            poll_s = min(_MAX_POLL_S, 2 * poll_s)
        return True

    def _read_marker(self) -> object:
        """Return a value that changes when the effect of the call is complete."""
        if self.call.kind is CallKind.WRITE:
            return procfs.read_write_call_count(self._tid)
        if self.call.kind in _INCREMENTAL_KINDS:
            return None
        return [_summarize_status(self._resolver.read_status(path), self.call.kind) for path in self.call.paths]

    def _is_blocked_elsewhere(self) -> bool:
        fields, notification = procfs.read_file(f"/proc/{self._tid}/syscall").split(), self.call.notification
        if fields == [b"running"]:
            return False
        expected = [seccomp.get_syscall_number(notification.name), *notification.arguments]
        return [int(field, 0) for field in fields[: len(expected)]] != expected


def _summarize_status(status: os.stat_result | None, kind: CallKind) -> object:
    return status and (status.st_ino, status.st_mode, status.st_size, kind is CallKind.UTIME and status.st_mtime_ns)
