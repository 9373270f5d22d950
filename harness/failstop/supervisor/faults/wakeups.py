"""Repeats the signal that makes a probe read a fault request, with exponential backoff."""

import signal
import time
from dataclasses import dataclass

from failstop.supervisor.faults.probe_channel import ProbeChannel
from failstop.supervisor.linux import waits
from failstop.supervisor.processes.tree import ProcessTree

WAKEUP_SIGNAL = signal.SIGRTMAX - 3  # jobs do not use this signal
_FIRST_INTERVAL_S = 0.1


@dataclass
class _Backoff:
    sent_at: float
    interval_s: float = _FIRST_INTERVAL_S


class WakeupRepeater:
    def __init__(self, tree: ProcessTree, channel: ProbeChannel) -> None:
        self._tree, self._channel = tree, channel
        self._backoffs: dict[int, _Backoff] = {}  # by pid

    def schedule_repeats(self, pid: int) -> None:
        """Call it after sending the signal to `pid`."""
        self._backoffs[pid] = _Backoff(time.monotonic())

    def repeat_signals(self) -> None:
        """A signal that arrives just before a blocking system call does not interrupt it, so no handler runs."""
        now = time.monotonic()
        for pid, backoff in list(self._backoffs.items()):
            if not self._channel.has_unread_reply(pid):
                del self._backoffs[pid]
            elif now >= backoff.sent_at + backoff.interval_s:
                self._backoffs[pid] = _Backoff(now, 2 * backoff.interval_s)
                if waits.catches_signal(pid, WAKEUP_SIGNAL):  # after exec, the signal would kill the process
                    self._tree.send_signal(pid, WAKEUP_SIGNAL)
