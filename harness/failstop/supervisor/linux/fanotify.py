"""Reports which files are opened through one mount, or through any other. Files are identified by file handle."""

import contextlib
import os
import struct
from collections.abc import Iterator

from failstop.supervisor.linux import syscalls

MODIFY, CLOSE_WRITE, OPEN = 0x2, 0x8, 0x20
_QUEUE_OVERFLOW, _EVENT_ON_CHILD = 0x4000, 0x08000000
_CLOEXEC, _NONBLOCK, _REPORT_FID = 0x1, 0x2, 0x200
_MARK_ADD, _MARK_MOUNT, _MARK_IGNORED_MASK, _MARK_IGNORED_SURV_MODIFY = 0x1, 0x10, 0x20, 0x40
_EVENT = struct.Struct("I4xQ8x 12x I")  # event_len and mask; after the header and the fsid, handle_bytes


class FileAccesses:
    def __init__(self) -> None:
        self.masks: dict[bytes, int] = {}  # by handle
        self.overflowed = False
        self._group_fd = syscalls.fanotify_init(_CLOEXEC | _NONBLOCK | _REPORT_FID)

    def watch_mount(self, path: str, mask: int) -> None:
        syscalls.fanotify_mark(self._group_fd, _MARK_ADD | _MARK_MOUNT, mask, path)

    def watch_other_mounts(self, path: str, mask: int) -> None:
        """Report the events in `mask` for direct children of the directory `path` accessed through another mount."""
        ignore_flags = _MARK_ADD | _MARK_MOUNT | _MARK_IGNORED_MASK | _MARK_IGNORED_SURV_MODIFY
        syscalls.fanotify_mark(self._group_fd, ignore_flags, mask, path)
        syscalls.fanotify_mark(self._group_fd, _MARK_ADD, mask | _EVENT_ON_CHILD, path)

    def read_events(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self._group_fd, 1 << 16):
                for handle, mask in _parse_events(data):
                    self.overflowed |= bool(mask & _QUEUE_OVERFLOW)
                    self.masks[handle] = self.masks.get(handle, 0) | mask
                if len(data) < 1 << 15:
                    break

    def close(self) -> None:
        os.close(self._group_fd)


def _parse_events(data: bytes) -> Iterator[tuple[bytes, int]]:
    offset = 0
    while offset < len(data):
        length, mask, handle_size = _EVENT.unpack_from(data[offset : offset + _EVENT.size].ljust(_EVENT.size, b"\0"))
        start = offset + _EVENT.size + 4  # after handle_type
        yield data[start : min(start + handle_size, offset + length)], mask
        offset += length
