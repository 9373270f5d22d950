"""Refuses a warm start whose imports use the watched directory, because later runs would not repeat that use."""

from typing import override

from failstop.supervisor.files.calls import OpaqueCallError, decode_call
from failstop.supervisor.files.interceptor import CallHandler
from failstop.supervisor.files.paths import PathResolver
from failstop.supervisor.linux.seccomp import Notification


class PreloadGuard(CallHandler):
    def __init__(self, directory: str) -> None:
        self._resolver = PathResolver(directory)

    @override
    def handle_notification(self, notification: Notification) -> None:
        try:
            if decode_call(notification, self._resolver):
                self.problem = "a preloaded module uses the output directory when it is imported; do not preload it"
        except OpaqueCallError as error:
            self.problem = f"a preloaded module may use the output directory through {error}; do not preload it"
        notification.continue_call()
