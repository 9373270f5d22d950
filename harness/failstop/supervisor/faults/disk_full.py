"""The fault disk-full: calls that would allocate blocks under a directory fail with ENOSPC.

As on a real full disk, a file can still be created, truncated, overwritten, renamed and deleted.
"""

import errno
import os
import stat
from typing import override

from failstop.model.file_watch import FileOperation
from failstop.model.injection import Injection
from failstop.model.plan import Plan
from failstop.supervisor.files.calls import FileCall, OpaqueCallError, decode_call
from failstop.supervisor.files.interceptor import CallHandler
from failstop.supervisor.files.paths import PathResolver
from failstop.supervisor.files.signatures import CallKind
from failstop.supervisor.linux.seccomp import Notification

_FALLOC_FL_PUNCH_HOLE, _FALLOC_FL_COLLAPSE_RANGE = 0x2, 0x8


class FullDisk(CallHandler):
    def __init__(self, plan: Plan, working_directory: str) -> None:
        self.refused_operation: FileOperation | None = None  # the first
        self._job_directory, self._working_directory = plan.job_directory, working_directory
        self._resolvers: tuple[PathResolver, ...] = ()

    def fill_directory(self, injection: Injection) -> None:
        self._resolvers += (PathResolver(injection.resolve_directory(self._job_directory, self._working_directory)),)

    @override
    def handle_notification(self, notification: Notification) -> None:
        for resolver in self._resolvers:
            try:
                call = decode_call(notification, resolver)
            except OpaqueCallError:
                break
            if call and _needs_space(call):
                path = call.target.relative or os.path.basename(call.target.absolute)
                self.refused_operation = self.refused_operation or FileOperation(call=str(call.kind), path=path)
                notification.skip_call(errno.ENOSPC)
                return
        notification.continue_call()


def _needs_space(call: FileCall) -> bool:
    target = call.target
    # Python ignores a failure to cache bytecode, which must not count as an error that the job has swallowed.
    if (target.relative is None and not target.is_unlinked) or "/__pycache__" in target.absolute:
        return False
    if call.kind is CallKind.MKDIR:
        return not os.path.lexists(target.absolute) and os.path.isdir(os.path.dirname(target.absolute))
    if call.source:  # otherwise a file that was written elsewhere would arrive on the full disk
        return not call.source.touches_directory and os.path.lexists(call.source.absolute)
    if call.kind is CallKind.FALLOCATE:
        return not call.flags & (_FALLOC_FL_PUNCH_HOLE | _FALLOC_FL_COLLAPSE_RANGE)
    return call.kind is CallKind.CLONE or (call.kind is CallKind.WRITE and _writes_new_blocks(call))


def _writes_new_blocks(call: FileCall) -> bool:
    try:
        status = os.stat(call.descriptor_path)
        if not stat.S_ISREG(status.st_mode) or not (length := call.read_write_length()):
            return False
        offset = call.read_write_offset(status.st_size)
        if offset + length > status.st_size:
            return True
        with open(call.descriptor_path, "rb", buffering=0) as file:
            return file.seek(offset, os.SEEK_HOLE) < offset + length
    except OSError:  # the file is unreadable, or another thread has closed or truncated it
        return False
