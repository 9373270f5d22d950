"""The epoll set of a supervisor process: requests, signals, and the exit of the processes that own it."""

import contextlib
import os
import select
import signal
import time

INTERRUPT_SIGNAL = signal.SIGUSR1  # stop the run now, but collect its evidence and respond
_STOP_SIGNALS = frozenset({signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM})


class ShutdownRequested(Exception):
    """An owner has exited or sent a stop signal. Clean up without a record."""


class EventPoller:
    def __init__(self, request_descriptor: int, owner_pidfds: list[int | None]) -> None:
        self.is_interrupted = False
        self.epoll = select.epoll()
        self._signal_reader, self._signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._signal_writer, warn_on_full_buffer=False)
        # With handlers installed, the job starts with default dispositions even if the owner ignored these signals.
        for number in (signal.SIGCHLD, INTERRUPT_SIGNAL, *_STOP_SIGNALS):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._request_descriptor = request_descriptor
        # A fork of the owner can keep the request pipe open, so end of file is not enough.
        self._owner_pidfds = [pidfd for pidfd in owner_pidfds if pidfd is not None]
        for descriptor in (self._signal_reader, request_descriptor, *self._owner_pidfds):
            self.epoll.register(descriptor, select.EPOLLIN)

    def recreate_after_fork(self, request_descriptor: int, parent_pidfd: int | None) -> EventPoller:
        """A forked child shares the epoll set and the signal pipe with its parent, and needs its own."""
        poller = EventPoller(request_descriptor, [*self._owner_pidfds, parent_pidfd])
        self.epoll.close()
        os.close(self._signal_reader)
        os.close(self._signal_writer)
        return poller

    def sleep(self, seconds: float) -> None:
        """Sleep regardless of the job's output, and then raise ShutdownRequested if it is due."""
        time.sleep(seconds)
        self.wait_for_event(0)

    def wait_for_event(self, timeout_s: float | None) -> bool:
        """Return whether a request is ready to be read."""
        ready = dict(self.epoll.poll(timeout_s))
        signals = b""
        with contextlib.suppress(BlockingIOError):
            signals = os.read(self._signal_reader, 1 << 16)
        has_hung_up = ready.get(self._request_descriptor, 0) & select.EPOLLHUP
        if has_hung_up or ready.keys() & self._owner_pidfds or _STOP_SIGNALS & set(signals):
            raise ShutdownRequested
        self.is_interrupted |= INTERRUPT_SIGNAL in signals
        return self._request_descriptor in ready
