"""WatchMode.KILL: kills the job while a given call is paused."""

import os
import signal
import threading
from typing import override

from failstop.model.file_watch import FileActivity, FileOperation
from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.operations import OperationCounter, get_operation_key
from failstop.supervisor.files.watcher import FileWatcher, WatchContext


class OperationKiller(FileWatcher):
    def __init__(self, context: WatchContext) -> None:
        super().__init__(context)
        assert context.watch.kill_before
        self._expected_operation = context.watch.kill_before
        self._counter, self._lock = OperationCounter(self.resolver, context.tree), threading.Lock()
        self._activity = FileActivity()

    @override
    def handle_call(self, call: FileCall) -> None:
        """From the expected call on, no call on the directory is answered, so it cannot change before the kill."""
        with self._lock:
            if self._activity.was_killed:
                return
            operation = self._counter.describe_call(call)
            if operation and self._is_expected(operation):
                self._activity.kill_stack = self.context.read_stack(call.notification.tid)
                self._activity.was_killed = True
                os.kill(os.getpid(), signal.SIGCHLD)  # wakes the main thread
            elif self.release_call(call) and operation:
                self._counter.count_operation(operation)

    @override
    def poll_job(self, now: float) -> None:
        if self._activity.was_killed:
            tree = self.context.tree
            tree.scan_processes(now)
            for pid in list(tree.members):  # parents first, so that none can react to the exit of a child
                tree.send_signal(pid, signal.SIGKILL)

    @override
    def finish_run(self) -> FileActivity:
        return self._activity

    def _is_expected(self, operation: FileOperation) -> bool:
        expected = self._expected_operation
        is_same_kind = get_operation_key(operation) == get_operation_key(expected)
        return is_same_kind and operation.occurrence == expected.occurrence
