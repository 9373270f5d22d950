"""Detects output that is still in transit within the job: in a pipe to `tee`, or in a file that a launcher copies."""

import contextlib
import os
import stat
import time
from collections.abc import Collection
from typing import NamedTuple

from failstop.supervisor.linux import procfs
from failstop.supervisor.output.streams import count_unread_bytes

RELAY_POLL_S = 0.001
_DRAIN_TIMEOUT_S = 1.0  # a reader may never catch up, or may not read until later


class _Reader(NamedTuple):
    pid: int
    descriptor: int
    file_size: int | None  # None for a pipe


class Relays:
    """The processes that read what other processes of the job write to their standard streams."""

    def __init__(self, pids: Collection[int], own_streams: Collection[int], stdin_only: bool) -> None:
        self._deadline = time.monotonic() + _DRAIN_TIMEOUT_S
        own_file_ids = {_get_file_id(f"/proc/self/fd/{descriptor}") for descriptor in own_streams}
        stream_file_ids = (
            {_get_file_id(f"/proc/{pid}/fd/{descriptor}") for pid in pids for descriptor in (1, 2)}
            - own_file_ids
            - {None}
        )
        self._readers: list[_Reader] = []
        for pid in pids if stream_file_ids else ():
            for descriptor in [0] if stdin_only else procfs.list_descriptors(pid):
                path = f"/proc/{pid}/fd/{descriptor}"
                with contextlib.suppress(OSError):
                    if _get_file_id(path) in stream_file_ids and os.lstat(path).st_mode & stat.S_IRUSR:
                        file_stat = os.stat(path)
                        size = file_stat.st_size if stat.S_ISREG(file_stat.st_mode) else None
                        self._readers.append(_Reader(pid, descriptor, size))

    def are_busy(self) -> bool:
        return time.monotonic() < self._deadline and any(map(_is_busy, self._readers))


def _get_file_id(path: str) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        file_stat = os.stat(path)
        if stat.S_ISFIFO(file_stat.st_mode) or stat.S_ISREG(file_stat.st_mode):
            return file_stat.st_dev, file_stat.st_ino
    return None


def _is_busy(reader: _Reader) -> bool:
    try:
        pipe = os.open(f"/proc/{reader.pid}/fd/{reader.descriptor}", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:  # the reader has exited
        return False
    try:
        if reader.file_size is not None:
            return procfs.read_descriptor_info(reader.pid, reader.descriptor).position < reader.file_size
        if count_unread_bytes(pipe):
            return True
    finally:
        os.close(pipe)
    # A pipeline filter that is not sleeping may have read a line that it has not yet written.
    process = procfs.read_stat(reader.pid)
    return bool(reader.descriptor == 0 and process and process.state in "RD")
