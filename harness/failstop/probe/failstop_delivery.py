"""Keeps Python from discarding the exception of a fault that a signal handler raises, at an arbitrary instruction."""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from failstop.probe import failstop_frames as frames
    from failstop.probe import failstop_probe as probe
else:
    import failstop_frames as frames
    import failstop_probe as probe

_STARTUP_MODULES = ("importlib._bootstrap", "_frozen_importlib", "site", "zipimport")


def is_in_probe(frame: "Any") -> bool:
    """The probe catches the exceptions of its own code."""
    return any(caller.f_globals.get("__name__") in (probe.__name__, __name__) for caller in frames.list_callers(frame))


def is_in_startup(frame: "Any") -> bool:
    """Before it runs a script, Python imports `site`, and then passes the script's path to each path hook."""
    if not frame:
        return False
    outermost = frames.list_callers(frame)[-1]
    is_path_hook = any(getattr(hook, "__code__", None) is outermost.f_code for hook in sys.path_hooks)
    return is_path_hook or outermost.f_globals.get("__name__") in _STARTUP_MODULES


class DiscardWatcher:
    """Python discards the exceptions of finalizers, callbacks and its own shutdown. From 3.8 it calls a hook."""

    def __init__(self) -> None:
        self._pending_pid: int | None = None

    def install_hooks(self) -> None:
        atexit.register(self._check_delivery)

    def take_pending_repeat(self) -> bool:
        """Return whether the next exception replaces a discarded one."""
        pending_pid, self._pending_pid = self._pending_pid, None
        return pending_pid == os.getpid()

    def watch_exception(self, exception: BaseException, request_repeat: "Callable[[], None]") -> None:
        """Call it just before `exception` propagates to the job."""
        original_hook = getattr(sys, "unraisablehook", None)
        if not original_hook:
            return
        signature = type(exception), exception.args  # a reference would keep the job's frames alive

        def handle_unraisable(arguments: "Any") -> None:
            if (arguments.exc_type, getattr(arguments.exc_value, "args", None)) != signature:
                original_hook(arguments)
                return
            sys.unraisablehook, self._pending_pid = original_hook, os.getpid()
            if sys._getframe().f_back:
                request_repeat()
            else:  # the main program has ended
                self._check_delivery()

        sys.unraisablehook = handle_unraisable

    def _check_delivery(self) -> None:
        if self.take_pending_repeat():
            probe.mark("missed", "the main program ended before the exception could be raised in it")
