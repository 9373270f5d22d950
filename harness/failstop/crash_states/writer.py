"""Appends to a store."""

import os
from copy import replace
from pathlib import Path

from failstop.crash_states.journal import DATA_NAME, JOURNAL_NAME, Extent, JournalRecord, encode_record
from failstop.model.errors import CannotJudge
from failstop.model.frames import Stack

_MAX_RESERVED_BYTES = 256 << 20
_RESERVED_FRACTION = 0.05  # of a file system that is too small for _MAX_RESERVED_BYTES


class StoreWriter:
    def __init__(self, directory: Path, max_state_count: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._max_state_count = directory, max_state_count
        self._journal = (directory / JOURNAL_NAME).open("wb")
        self._data = (directory / DATA_NAME).open("wb")
        self.data_size = self._state_count = 0
        self._last_digest = ""
        self._stack_ids: dict[Stack, int] = {(): 0}

    def check_free_space(self, byte_count: int) -> None:
        """Raise CannotJudge unless `byte_count` more bytes fit, so that the job itself never gets ENOSPC."""
        space = os.fstatvfs(self._data.fileno())
        free_bytes = space.f_bavail * space.f_frsize
        reserved_bytes = min(_MAX_RESERVED_BYTES, int(space.f_blocks * space.f_frsize * _RESERVED_FRACTION))
        if space.f_blocks and free_bytes < byte_count + reserved_bytes:
            raise CannotJudge(
                f"there is no room for the crash states in {self._directory}: {self.data_size >> 20} MiB are stored,"
                f" {(byte_count + reserved_bytes) >> 20} MiB more are required, and {free_bytes >> 20} MiB are free"
            )

    def append_extent(self, file_offset: int, data: bytes | memoryview) -> Extent:
        extent = Extent(file_offset, len(data), self.data_size)
        self._data.write(data)
        self.data_size += len(data)
        return extent

    def append_record(self, record: JournalRecord) -> None:
        self._state_count += record.digest != self._last_digest
        self._last_digest = record.digest
        if self._state_count > self._max_state_count:
            path = record.operation.path if record.operation else ""
            raise CannotJudge(
                f"the output directory has more than {self._max_state_count} crash states; the last change was to"
                f" {path!r}. Write logs to another directory, or shorten the job"
            )
        if operation := record.operation:
            if (stack_id := self._stack_ids.get(operation.stack)) is None:
                stack_id = self._stack_ids[operation.stack] = len(self._stack_ids)
            else:
                operation = replace(operation, stack=())
            record = replace(record, operation=operation, stack_id=stack_id)
        self._journal.write(encode_record(record))

    def close(self) -> None:
        with self._journal, self._data:
            pass
