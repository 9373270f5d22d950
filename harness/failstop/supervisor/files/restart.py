"""WatchMode.RESTART: records what the job observes of the directory's initial state, and how much it writes."""

import os
import threading
from typing import override

from failstop.model.file_watch import FileActivity
from failstop.supervisor.files.access_log import AccessLog
from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.copies import CopyCounter
from failstop.supervisor.files.paths import PathResolver
from failstop.supervisor.files.signatures import AIO, CallKind
from failstop.supervisor.files.watcher import FileWatcher, WatchContext


class RestartObserver(FileWatcher):
    def __init__(self, context: WatchContext) -> None:
        super().__init__(context)
        self._log, self._lock = AccessLog(self.resolver), threading.Lock()
        self._written_bytes, self._copies = 0, CopyCounter()

    @override
    def handle_call(self, call: FileCall) -> None:
        with self._lock:
            self._log.observe_call(call)
            self._copies.observe_call(call)
            byte_count = _count_added_bytes(call, self.resolver)
            if self.release_call(call):
                self._written_bytes += byte_count
                if call.kind is CallKind.WRITE and byte_count:  # a copy by the kernel needs no comparison
                    self._copies.add_write(call, byte_count)

    @override
    def finish_run(self) -> FileActivity:
        with self._lock:
            accesses = list(self._log.accesses)
            written_bytes = self._written_bytes - self._copies.count_copied_bytes()
        causes = sorted(self.opaque_causes - {AIO})  # AIO needs an open file, and opening it was observed
        is_complete = not causes and self.context.redactor.redact_fields(accesses) == accesses
        return FileActivity(
            accesses=accesses if is_complete else None,
            written_bytes=written_bytes,
            gaps=[f"files may have been used through {cause}" for cause in causes],
        )


def _count_added_bytes(call: FileCall, resolver: PathResolver) -> int:
    """The count is a measure of training. A copy of a checkpoint, as from its backup, takes none."""
    if call.target.relative is None or call.is_copy_within_directory(resolver):
        return 0
    if call.kind is CallKind.WRITE:
        return call.read_write_length()
    if not call.source or call.source.relative is not None:
        return 0
    source = call.source.absolute  # it is moved in from outside
    paths = [source, *(os.path.join(parent, name) for parent, _, names in os.walk(source) for name in names)]
    return sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
