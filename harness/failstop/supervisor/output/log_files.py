"""Follows the job's own log files: those that its standard streams go to, and those that --log names."""

import contextlib
import fcntl
import glob
import os
import stat
import time
from collections.abc import Iterable, Sequence

from failstop.supervisor.errors import Aborted
from failstop.supervisor.linux import procfs

MAX_FILE_COUNT = 600
_READ_BYTES = 4 << 20
_SIGNATURE_BYTES = 64


class LogFile:
    def __init__(self, source: str, from_start: bool) -> None:
        self._descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self.path = os.readlink(f"/proc/self/fd/{self._descriptor}")
        self._may_be_rewritten = False  # it is unchanged so far, and O_NOATIME preserves its access time
        with contextlib.suppress(PermissionError):  # it is another user's
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_NONBLOCK | os.O_NOATIME)
            self._may_be_rewritten = not from_start
        self._initial = os.fstat(self._descriptor)
        self._offset = self._size = 0 if from_start else self._initial.st_size
        self._signature = self._read_signature()

    @property
    def has_backlog(self) -> bool:
        return self._offset < self._size

    @property
    def is_deleted(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    def measure_backlog(self) -> None:
        if self._read_signature() != self._signature:  # it has been truncated
            self._offset, self._signature = 0, b""
        self._size = os.fstat(self._descriptor).st_size
        self._may_be_rewritten &= self._size == self._initial.st_size and not self.has_backlog

    def read_backlog(self) -> bytes:
        data = os.pread(self._descriptor, max(0, min(self._size - self._offset, _READ_BYTES)), self._offset)
        self._offset += len(data)
        self._signature = (self._signature + data[-_SIGNATURE_BYTES:])[-_SIGNATURE_BYTES:]
        if not data:
            self._size = self._offset
        return data

    def rewind_if_rewritten_after(self, time_ns: int) -> None:
        """A job that writes the same log as its last run changes only the file's time. `touch` sets both times."""
        current = os.fstat(self._descriptor)
        is_newer = current.st_mtime_ns != self._initial.st_mtime_ns and current.st_mtime_ns >= time_ns
        if is_newer and self._may_be_rewritten and current.st_atime_ns != current.st_mtime_ns:
            self._offset, self._signature = 0, b""

    def close(self) -> None:
        os.close(self._descriptor)

    def _read_signature(self) -> bytes:
        """Return the bytes just before the read offset."""
        return os.pread(self._descriptor, min(self._offset, _SIGNATURE_BYTES), max(0, self._offset - _SIGNATURE_BYTES))


class LogFileFinder:
    def __init__(self, globs: Sequence[str], cwd: str, excluded_directory: str, job_directory: str | None) -> None:
        """`job_directory` is searched even if it is below `excluded_directory`."""
        self._job_prefixes = (os.path.join(os.path.realpath(job_directory), ""),) if job_directory else ()
        self._globs = [_anchor_glob(pattern, cwd) for pattern in globs]
        self._excluded_prefix = os.path.join(os.path.realpath(excluded_directory), "")
        self._known_files: set[tuple[int, int]] = set()
        self._next_glob_time: float | None = None  # None before the launch

    def find_by_glob(self, force: bool) -> list[LogFile]:
        """Return the new matches. A file that exists before the launch is read from its end."""
        started, after_launch = time.monotonic(), self._next_glob_time is not None
        if not self._globs or (not force and started < (self._next_glob_time or 0)):
            return []
        paths = (path for pattern in self._globs for path in glob.iglob(pattern, recursive=True))
        found = []
        for count, path in enumerate(filter(os.path.isfile, paths)):
            if count >= MAX_FILE_COUNT:
                raise Aborted(f"--log matches more than {MAX_FILE_COUNT} files; narrow it")
            real_path = os.path.realpath(path)
            if not real_path.startswith(self._excluded_prefix) or real_path.startswith(self._job_prefixes):
                found += self._open_if_new(path, from_start=after_launch)
        self._next_glob_time = started + 20 * (time.monotonic() - started)  # at most 5% of a CPU
        return found

    def find_redirected(self, pids: Iterable[int]) -> list[LogFile]:
        found = []
        for pid in pids:
            for descriptor in (1, 2):
                if self._identify_new(path := f"/proc/{pid}/fd/{descriptor}"):
                    flags = procfs.read_descriptor_info(pid, descriptor).flags
                    found += self._open_if_new(path, from_start=not flags & os.O_APPEND)
        return found

    def _identify_new(self, path: str) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):  # the process is gone, or is another user's
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) not in self._known_files:
                return status.st_dev, status.st_ino
        return None

    def _open_if_new(self, path: str, from_start: bool) -> list[LogFile]:
        if identity := self._identify_new(path):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                opened = LogFile(path, from_start)
                self._known_files.add(identity)
                return [opened]
        return []


def _anchor_glob(pattern: str, directory: str) -> str:
    """Return an absolute glob. The name of an existing file matches that file, whatever characters it has."""
    path = os.path.expanduser(pattern)
    is_literal = os.path.isfile(os.path.join(directory, path))
    return os.path.join(glob.escape(directory), glob.escape(path) if is_literal else path)
