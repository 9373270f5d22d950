"""SIGINT and SIGTERM. The first ends the runs with their evidence, and the second exits at once."""

import signal
import time
from collections.abc import Callable

# `timeout` signals its child and then its whole group, and wrappers forward a Ctrl-C that has already arrived.
_DUPLICATE_WINDOW_S = 0.25


class InterruptHandler:
    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.interrupt_runs: Callable[[int], bool] = lambda _: False  # returns whether any run was active
        self._first_time = 0.0

    def install_handlers(self) -> None:
        signal.signal(signal.SIGTERM, self._handle_signal)
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is for a shell's background job
            signal.signal(signal.SIGINT, self._handle_signal)

    def _handle_signal(self, number: int, _frame: object) -> None:
        if self.signal_number:
            if time.monotonic() - self._first_time > _DUPLICATE_WINDOW_S:
                raise KeyboardInterrupt
            return
        self.signal_number, self._first_time = number, time.monotonic()
        if not self.interrupt_runs(number):
            raise KeyboardInterrupt
