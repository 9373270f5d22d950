"""The base class of the handlers that implement the modes of a FileWatch."""

import errno
from abc import abstractmethod
from dataclasses import dataclass
from typing import override

from failstop.model.file_watch import FileActivity, FileWatch
from failstop.model.frames import Stack
from failstop.model.redaction import Redactor
from failstop.supervisor.collectors.py_spy import read_thread_stack
from failstop.supervisor.files.backing import BackingMount
from failstop.supervisor.files.calls import FileCall, OpaqueCallError, decode_call
from failstop.supervisor.files.interceptor import CallHandler
from failstop.supervisor.files.paths import PathResolver
from failstop.supervisor.linux import procfs
from failstop.supervisor.linux.seccomp import Notification
from failstop.supervisor.processes.sources import annotate_stack
from failstop.supervisor.processes.tree import ProcessTree

# libuv, and so torch's TCPStore, sets up an io_uring of this size only to batch epoll_ctl, and works without it.
# Any ring could also access files unobserved, so that no restart would cover another state.
_LIBUV_RING_SIZE = 256


@dataclass(frozen=True)
class WatchContext:
    watch: FileWatch
    tree: ProcessTree  # only the main thread may change it
    redactor: Redactor
    backing: BackingMount | None

    def read_stack(self, tid: int) -> Stack:
        pid = procfs.read_thread_group_id(tid)
        return self.redactor.redact_fields(annotate_stack(read_thread_stack(pid, tid), pid, self.redactor))


class FileWatcher(CallHandler):
    def __init__(self, context: WatchContext) -> None:
        self.context, self.resolver = context, PathResolver(context.watch.directory)
        self.opaque_causes: set[str] = set()

    @abstractmethod
    def handle_call(self, call: FileCall) -> None:
        """Answer `call`, now or later."""

    @abstractmethod
    def finish_run(self) -> FileActivity:
        """Called in the main thread, after all processes of the job have exited."""

    def poll_job(self, now: float) -> None:
        """Called in the main thread, at each poll."""

    def get_paused_seconds(self) -> float:
        """Return the total time for which the watcher's own work has paused the job."""
        return 0.0

    @override
    def handle_notification(self, notification: Notification) -> None:
        if notification.name == "io_uring_setup" and notification.arguments[0] == _LIBUV_RING_SIZE:
            notification.skip_call(errno.ENOSYS)
        elif call := self.decode_call(notification):
            self.handle_call(call)
        else:
            notification.continue_call()

    def release_call(self, call: FileCall) -> bool:
        """Let `call` take effect. Return False if a signal has cancelled it."""
        backing = self.context.backing
        if backing and (error_number := backing.emulate_call(call)) is not None:
            return call.notification.skip_call(error_number)
        return call.notification.continue_call()

    def decode_call(self, notification: Notification) -> FileCall | None:
        try:
            return decode_call(notification, self.resolver)
        except OpaqueCallError as error:
            self.opaque_causes.add(str(error))
            return None
