"""Puts launched processes under a seccomp filter, and passes their paused calls to the handler of the current run.

The listeners are threads of the worker, because under Yama only an ancestor may read a process's memory.
"""

import contextlib
import functools
import signal
import socket
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from failstop.model.errors import CannotJudge
from failstop.supervisor.files.signatures import list_filter_rules
from failstop.supervisor.linux import seccomp
from failstop.supervisor.linux.seccomp import Listener, Notification

_SWITCH_INTERVAL_S = 0.0002  # how long a paused call may have to wait for the worker's main thread to release the GIL


class CallHandler(ABC):
    problem: str | None = None  # why the run has to be aborted

    @abstractmethod
    def handle_notification(self, notification: Notification) -> None:
        """Answer `notification`, now or later. It is called from one thread for each launched process."""

    def report_error(self, error: Exception) -> None:
        if isinstance(error, CannotJudge):
            problem = str(error)
        else:
            details = error if isinstance(error, OSError) else "".join(traceback.format_exception(error))
            problem = f"the job's file operations could not be followed: {details}"
        self.problem = self.problem or problem


class CallInterceptor:
    def __init__(self, includes_reads: bool) -> None:
        self.handler: CallHandler | None = None  # without one, every call continues
        self._program = seccomp.build_filter(list_filter_rules(includes_reads))
        self._listeners: list[Listener] = []  # never closed, because a handler may still hold their notifications
        sys.setswitchinterval(_SWITCH_INTERVAL_S)

    def count_cancelled_calls(self) -> int:
        return sum(listener.cancelled_count for listener in self._listeners)

    @contextlib.contextmanager
    def prepare_filter(self) -> Iterator[Callable[[], None]]:
        """Yield a function for a child to call before exec. Its listener must run by then, since exec can be paused."""
        connection, child_connection = socket.socketpair()
        start_thread(functools.partial(self._serve_listener, connection))
        with child_connection:
            yield functools.partial(seccomp.install_filter, self._program, child_connection)

    def _serve_listener(self, connection: socket.socket) -> None:
        with connection:
            listener = seccomp.receive_listener(connection)
        if not listener:
            return
        self._listeners.append(listener)
        while notification := listener.receive_notification():
            if not (handler := self.handler):
                notification.continue_call()
                continue
            try:
                handler.handle_notification(notification)
            except Exception as error:
                handler.report_error(error)
                with contextlib.suppress(OSError):  # it has been answered already
                    notification.continue_call()


def start_thread(function: Callable[[], None]) -> threading.Thread:
    """Start a daemon thread that leaves the worker's signals to the main thread."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread = threading.Thread(target=function, daemon=True)
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    return thread
