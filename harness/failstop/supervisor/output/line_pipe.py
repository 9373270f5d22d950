"""Writes lines to a non-blocking pipe, and drops the oldest ones if its reader is too slow."""

import os
import select
import time
from collections import deque

MAX_LINE_BYTES = select.PIPE_BUF  # pipe(7): such a write is atomic, so concurrent runs do not split each other's lines
_MAX_QUEUE_BYTES = 8 << 20


class LinePipe:
    def __init__(self, descriptor: int) -> None:
        self.dropped_line_count = 0
        self._descriptor = descriptor
        self._blocks: deque[bytes] = deque()  # each has whole lines, and at most MAX_LINE_BYTES
        self._queued_size = 0
        self._reported_line_count = 0

    def write_lines(self, data: bytes) -> None:
        """Queue `data`, and send as much as fits. A line longer than MAX_LINE_BYTES is not sent atomically."""
        start = 0
        while start < len(data):
            end = data.rfind(b"\n", start, start + MAX_LINE_BYTES) + 1 or start + MAX_LINE_BYTES
            self._blocks.append(data[start:end])
            start = end
        self._queued_size += len(data)
        self.send_queued_lines()
        self._drop_oldest_lines(_MAX_QUEUE_BYTES)

    def send_queued_lines(self) -> None:
        while self._blocks and self._report_dropped_lines() and self._send_block(self._blocks[0]):
            self._queued_size -= len(self._blocks.popleft())

    def drain_queue(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for the reader, and drop what is then still queued."""
        deadline, writable = time.monotonic() + timeout_s, select.poll()
        writable.register(self._descriptor, select.POLLOUT)
        while self._blocks and (remaining_s := deadline - time.monotonic()) > 0:
            writable.poll(1000 * remaining_s)
            self.send_queued_lines()
        self._drop_oldest_lines(0)

    def _drop_oldest_lines(self, max_size: int) -> None:
        while self._queued_size > max_size:
            block = self._blocks.popleft()
            self._queued_size -= len(block)
            self.dropped_line_count += block.count(b"\n")

    def _report_dropped_lines(self) -> bool:
        """Mark a gap in the output, if there is one. Return False if the pipe has no capacity for the mark."""
        line_count = self.dropped_line_count - self._reported_line_count
        if line_count and not self._send_block(f"[failstop dropped {line_count} lines]\n".encode()):
            return False
        self._reported_line_count = self.dropped_line_count
        return True

    def _send_block(self, block: bytes) -> bool:
        try:
            os.write(self._descriptor, block)
        except BlockingIOError, BrokenPipeError:  # the latter if the session has exited, which the poller reports
            return False
        return True
