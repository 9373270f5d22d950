"""The pipe or terminal behind a standard stream of a launched process."""

import contextlib
import fcntl
import os
import sys
import termios
import tty

from failstop.supervisor.output.console_writer import ConsoleWriter
from failstop.supervisor.output.log_writer import LogWriter

_PIPE_BYTES = 1 << 20


class StandardStream:
    """A pipe or terminal, and its log. The write end stays open here, because end of file is not used as a signal."""

    def __init__(self, name: str, log: LogWriter, is_terminal: bool, console: ConsoleWriter | None) -> None:
        self.name, self.log, self._is_terminal, self._console = name, log, is_terminal, console
        self.reader, self.writer = os.openpty() if is_terminal else os.pipe()
        if is_terminal:
            tty.setraw(self.writer)
            termios.tcsetwinsize(self.writer, (50, 250))
        else:
            with contextlib.suppress(PermissionError):  # the user's pipe buffer quota is exhausted
                fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        os.set_blocking(self.reader, False)
        self._buffer = bytearray()
        self._unread_size = 0

    def measure_backlog(self) -> None:
        """Set how many bytes the next `read_backlog` returns.

        A terminal cannot report its number of unread bytes, so it is read into the buffer now.
        """
        if self._is_terminal:
            self._fill_buffer(_PIPE_BYTES)
        else:
            self._unread_size = count_unread_bytes(self.reader)

    def read_backlog(self) -> bytes:
        self._fill_buffer(self._unread_size)
        data, self._buffer, self._unread_size = bytes(self._buffer), bytearray(), 0
        if data:
            self.log.write(data)
            if self._console:
                self._console.write_output(self.name, data)
        return data

    def close(self) -> None:
        self.measure_backlog()
        self.read_backlog()
        os.close(self.reader)
        os.close(self.writer)

    def _fill_buffer(self, size: int) -> None:
        with contextlib.suppress(BlockingIOError):
            while len(self._buffer) < size:
                self._buffer += os.read(self.reader, 4096 if self._is_terminal else size - len(self._buffer))


def count_unread_bytes(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
