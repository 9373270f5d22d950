"""WatchMode.RECORD: stores every state of the directory.

One call at a time may change the directory. When the next one is paused, the effect of the previous one is read back
from the file system, so a failed or partial call is recorded as it happened.
"""

import contextlib
import queue
import time
from copy import replace
from pathlib import Path
from typing import NamedTuple, override

from failstop.crash_states.journal import ROOT_PATH
from failstop.crash_states.writer import StoreWriter
from failstop.model.file_watch import UNOBSERVED_CALL, FileActivity, FileOperation
from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.completion import RunningCall
from failstop.supervisor.files.interceptor import start_thread
from failstop.supervisor.files.mirror import NO_BYTES, WHOLE_FILE, DirectoryMirror, Inode
from failstop.supervisor.files.operations import OperationCounter
from failstop.supervisor.files.signatures import CallKind
from failstop.supervisor.files.stack_cache import StackCache
from failstop.supervisor.files.watcher import FileWatcher, WatchContext
from failstop.supervisor.linux import procfs
from failstop.supervisor.linux.seccomp import Notification

_ENTRY_KINDS = frozenset(
    {CallKind.MKDIR, CallKind.MKNOD, CallKind.SYMLINK, CallKind.LINK, CallKind.RENAME, CallKind.UNLINK, CallKind.RMDIR}
)
_FALLOC_FL_KEEP_SIZE = 1
_MAX_GAP_COUNT = 20
_MAX_EAGER_COMPARISON_BYTES = 1 << 20  # a larger mapped file is not compared between consecutive writes


class _PendingOperation(NamedTuple):
    operation: FileOperation
    running_call: RunningCall
    written_range: range | None


class _Mapping(NamedTuple):
    pid: int
    operation: FileOperation | None  # the mmap call, until the first change has been attributed to it


class StateRecorder(FileWatcher):
    def __init__(self, context: WatchContext) -> None:
        super().__init__(context)
        assert context.watch.store_directory
        self._writer = StoreWriter(Path(context.watch.store_directory), context.watch.max_state_count)
        self._mirror = DirectoryMirror(self.resolver, self._writer)
        self._mirror.update_path(ROOT_PATH, is_scan=True)
        self._mirror.commit_changes(None)
        self._counter, self._stacks = OperationCounter(self.resolver, context.tree), StackCache(context)
        self._activity = FileActivity()
        self._pending: _PendingOperation | None = None
        self._mappings: dict[Inode, _Mapping] = {}
        self._last_tid = 0
        self._pause: tuple[float, float | None] = (0.0, None)  # the finished seconds, and the start of the current one
        # A separate thread does the copies, so that calls on other files are answered meanwhile.
        self._calls: queue.SimpleQueue[FileCall | None] = queue.SimpleQueue()
        self._has_job_exited = False
        self._thread = start_thread(self._process_calls)

    @override
    def handle_notification(self, notification: Notification) -> None:
        if (pending := self._pending) and pending.running_call.call.notification.tid == notification.tid:
            pending.running_call.has_returned = True
        super().handle_notification(notification)

    @override
    def handle_call(self, call: FileCall) -> None:
        self._calls.put(call)

    @override
    def get_paused_seconds(self) -> float:
        finished_s, start_time = self._pause
        return finished_s + (0.0 if start_time is None else time.monotonic() - start_time)

    @override
    def finish_run(self) -> FileActivity:
        self._has_job_exited = True
        self._calls.put(None)
        self._thread.join()
        try:
            with contextlib.closing(self._writer):
                if not self.problem:
                    self._record_pending_operation()
                    self._record_mapped_changes(is_thorough=True)
                    self._record_unobserved_changes()
        except Exception as error:
            self.report_error(error)
        return self._activity

    def _process_calls(self) -> None:
        while call := self._calls.get():
            try:
                if not (self.problem or self._has_job_exited):
                    self._process_call(call)
                    continue
            except Exception as error:
                self.report_error(error)
            finally:
                self._pause = (self.get_paused_seconds(), None)
            with contextlib.suppress(OSError):  # it has been answered already
                call.notification.continue_call()

    def _process_call(self, queued_call: FileCall) -> None:
        notification, previous = queued_call.notification, self._pending
        self._record_pending_operation()
        self._start_pause()
        # Another thread's call may have renamed the file since this call was decoded.
        call = queued_call if notification.tid == self._last_tid else self.decode_call(notification)
        self._last_tid = notification.tid
        if not call or not (operation := self._counter.describe_call(call)):
            notification.continue_call()
            return
        is_continued_write = previous and call.kind is previous.running_call.call.kind is CallKind.WRITE
        self._record_mapped_changes(is_thorough=not is_continued_write)
        if self.opaque_causes:
            self._mirror.has_unobserved_writer = True
            self._record_unobserved_changes()
        operation = replace(operation, stack=self._stacks.get_stack(operation, notification.tid))
        written_range = self._get_written_range(call)
        byte_count = len(written_range) if written_range and call.kind is CallKind.WRITE else 0
        self._writer.check_free_space(2 * byte_count)  # the job's file is usually on the same file system as its copy
        self._pending = _PendingOperation(operation, RunningCall(call, byte_count, self.resolver), written_range)
        if self.release_call(call):
            self._counter.count_operation(operation)
        else:
            self._pending = None

    def _start_pause(self) -> None:
        self._pause = (self.get_paused_seconds(), time.monotonic())

    def _get_written_range(self, call: FileCall) -> range | None:
        """Return the offsets at which `call` can change the content of its target; None if it changes an entry."""
        if call.kind is CallKind.WRITE:
            status = self.resolver.read_status(call.paths[0])
            offset = call.read_write_offset(status.st_size if status else 0)
            return range(offset, offset + call.read_write_length())
        if call.kind is CallKind.CLONE or (call.kind is CallKind.FALLOCATE and call.flags & ~_FALLOC_FL_KEEP_SIZE):
            return WHOLE_FILE
        return None if call.kind in _ENTRY_KINDS else NO_BYTES

    def _record_pending_operation(self) -> None:
        if not self._pending:
            return
        operation, running_call, written_range = self._pending
        call = running_call.call
        if not running_call.wait_for_completion(lambda: self._has_job_exited):
            self.opaque_causes.add(f"a blocking {call.notification.name}")
        self._pending = None
        self._start_pause()
        stored_bytes = self._writer.data_size
        for path in call.paths:
            self._mirror.update_path(path, written_range)
        self._mirror.commit_changes(operation)
        self._activity.written_bytes += self._writer.data_size - stored_bytes
        if call.kind is CallKind.MMAP and (inode := self._mirror.find_inode(call.paths[0])):
            inode.has_unobserved_writer = True
            self._mappings[inode] = _Mapping(procfs.read_thread_group_id(call.notification.tid), operation)

    def _record_mapped_changes(self, is_thorough: bool) -> None:
        """Only the first store to a clean page updates a file's mtime, so the content has to be compared."""
        for inode, mapping in list(self._mappings.items()):
            pids = {mapping.pid, *list(self.context.tree.members)}
            if not inode.paths or (is_thorough and not any(procfs.has_shared_mapping(p, inode.number) for p in pids)):
                del self._mappings[inode]
            if not inode.paths:
                continue
            path = min(inode.paths)
            is_compared = is_thorough or inode.size <= _MAX_EAGER_COMPARISON_BYTES
            self._mirror.update_path(path, WHOLE_FILE if is_compared else None, is_scan=True)
            if self._commit_gap("mmap", mapping.operation) and inode in self._mappings:
                self._mappings[inode] = _Mapping(mapping.pid, None)

    def _record_unobserved_changes(self) -> None:
        self._mirror.update_path(ROOT_PATH, is_scan=True)
        self._commit_gap(" or ".join(sorted(self.opaque_causes)) or "a call that was not observed", None)

    def _commit_gap(self, cause: str, operation: FileOperation | None) -> bool:
        """Return whether there is a new state."""
        paths, gaps = self._mirror.list_visible_changes(), self._activity.gaps
        for path in paths:
            if (gap := f"{path} was written through {cause}") not in gaps and len(gaps) < _MAX_GAP_COUNT:
                gaps.append(gap)
        self._mirror.commit_changes(operation or FileOperation(call=UNOBSERVED_CALL, path=min(paths, default=".")))
        return bool(paths)
