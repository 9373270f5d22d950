"""Recognises the files that a job copies within its directory by reading and writing them."""

import filecmp
import os
from dataclasses import dataclass

from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.signatures import CallKind


@dataclass
class _PossibleCopy:
    source: str
    target: str
    byte_count: int = 0


class CopyCounter:
    """A copy is a written file that equals the one that its thread last opened for reading. It is not thread-safe.

    Only whole files are compared, since a save of a mostly frozen model repeats most blocks of the loaded checkpoint.
    """

    def __init__(self) -> None:
        self._copied_bytes = 0
        self._sources: dict[int, str] = {}  # by thread id
        self._possible_copies: dict[int, _PossibleCopy] = {}  # by thread id

    def observe_call(self, call: FileCall) -> None:
        """Call it while `call` is paused, since the call may change the files of a finished copy."""
        for tid, possible_copy in list(self._possible_copies.items()):
            if _has_finished(possible_copy, tid, call):
                self._compare_files(tid)
        is_read_only = call.kind is CallKind.OPEN and call.flags & os.O_ACCMODE == os.O_RDONLY
        if is_read_only and call.target.relative is not None and os.path.isfile(call.target.absolute):
            self._sources[call.notification.tid] = call.target.absolute

    def add_write(self, call: FileCall, byte_count: int) -> None:
        tid, target = call.notification.tid, call.target.absolute
        if (source := self._sources.get(tid)) and source != target:
            self._possible_copies.setdefault(tid, _PossibleCopy(source, target)).byte_count += byte_count

    def count_copied_bytes(self) -> int:
        """Call it after the job has exited."""
        for tid in list(self._possible_copies):
            self._compare_files(tid)
        return self._copied_bytes

    def _compare_files(self, tid: int) -> None:
        possible_copy = self._possible_copies.pop(tid)
        filecmp.clear_cache()  # its key has the size and the mtime, which two versions of a file may share
        try:
            is_copy = filecmp.cmp(possible_copy.source, possible_copy.target, shallow=False)
        except OSError:  # the job has deleted or renamed the source
            return
        if is_copy:
            self._copied_bytes += possible_copy.byte_count


def _has_finished(possible_copy: _PossibleCopy, tid: int, call: FileCall) -> bool:
    """Return whether the thread `tid` has finished writing the target, given that `call` is the job's next one."""
    is_same_target = call.target.absolute == possible_copy.target
    if call.notification.tid == tid:
        return not (call.kind is CallKind.WRITE and is_same_target)
    return (is_same_target and call.kind is CallKind.OPEN) or not os.path.exists(f"/proc/{tid}")
