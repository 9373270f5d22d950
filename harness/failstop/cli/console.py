"""Copies what the supervisors print during a run to standard output and error.

They write to pipes, and threads copy from those. So a blocked terminal, or Ctrl-Z, never blocks a supervisor.
"""

import contextlib
import fcntl
import os
import select
import threading
from collections.abc import Callable, Iterator

from failstop.model.console import Console

_STDOUT, _STDERR = 1, 2
_PIPE_BYTES = 1 << 20
_NOTICE_TIMEOUT_S = 1.0  # a blocked standard error must not delay the verdict on standard output


@contextlib.contextmanager
def open_console(shows_output: bool) -> Iterator[Console]:
    """Close the session inside this context, because the copying ends only when all supervisors have exited."""
    with contextlib.ExitStack() as stack:
        notice_descriptor = stack.enter_context(_open_relay(_STDERR, _NOTICE_TIMEOUT_S, lambda _: None))

        def report_output_error(error: OSError) -> None:
            notice = f"failstop: --show-output drops all further lines; standard output failed: {error.strerror}\n"
            with contextlib.suppress(OSError):
                os.write(notice_descriptor, notice.encode())

        output_descriptor = None
        if shows_output:
            output_descriptor = stack.enter_context(_open_relay(_STDOUT, None, report_output_error))
        yield Console(notice_descriptor=notice_descriptor, output_descriptor=output_descriptor)


@contextlib.contextmanager
def _open_relay(destination: int, timeout_s: float | None, report_error: Callable[[OSError], None]) -> Iterator[int]:
    """Yield the write end of a pipe. On a normal exit, wait up to `timeout_s` until its content has been copied."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(PermissionError):  # the user's pipe buffer quota is exhausted
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    thread = threading.Thread(target=_copy_pipe, args=(reader, destination, report_error), daemon=True)
    thread.start()
    try:
        yield writer
    finally:
        os.close(writer)
    thread.join(timeout_s)


def _copy_pipe(reader: int, destination: int, report_error: Callable[[OSError], None]) -> None:
    try:
        while data := os.read(reader, _PIPE_BYTES):
            _write_all(destination, data)
    except OSError as error:
        report_error(error)
        while os.read(reader, _PIPE_BYTES):
            pass
    os.close(reader)


def _write_all(descriptor: int, data: bytes) -> None:
    unsent = memoryview(data)
    while unsent:
        try:
            unsent = unsent[os.write(descriptor, unsent) :]
        except BlockingIOError:  # another process that shares the descriptor has set O_NONBLOCK
            select.select([], [descriptor], [])
