"""Detects the end of a process's main program, before Python waits for threads and runs atexit handlers."""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from failstop.probe import failstop_hooks as hooks
    from failstop.probe.failstop_identity import PROCESS_MODULES
else:
    import failstop_hooks as hooks
    from failstop_identity import PROCESS_MODULES


class ExitWatcher:
    def __init__(self, count_exit: "Callable[[], None]") -> None:
        self._count_exit = count_exit
        self._counted_pid: int | None = None
        self.is_shutting_down = False  # so Python would ignore an exception

    def install_hooks(self) -> None:
        hooks.call_after_import("threading", self._hook_threading)
        for module_name in PROCESS_MODULES:
            hooks.call_after_import(module_name, self._hook_process_class)
        self._hook_atexit()

    def _hook_threading(self, module: "Any") -> None:
        hooks.add_pre_call_hook(module, "_shutdown", lambda _: self._handle_shutdown())

    def _hook_atexit(self) -> None:
        """Without the threading module, the last registered handler is the first code that runs after the program."""
        original_register = atexit.register

        def register(*arguments: "Any", **keywords: "Any") -> "Any":
            function = original_register(*arguments, **keywords)
            if "threading" not in sys.modules:
                original_register(self._handle_shutdown)
            return function

        original_register(self._handle_shutdown)
        hooks.patch_function(atexit, "register", register)

    def _hook_process_class(self, module: "Any") -> None:
        hooks.add_pre_call_hook(module.BaseProcess, "_bootstrap", lambda arguments: self._wrap_run(arguments["self"]))

    def _wrap_run(self, process: "Any") -> None:
        """The main program of a child of multiprocessing is its `run` method."""
        original_run = process.run

        def run() -> None:
            try:
                original_run()
            finally:
                self._count_once()

        process.run = run

    def _handle_shutdown(self) -> None:
        self.is_shutting_down = True
        try:
            self._count_once()
        finally:
            self.is_shutting_down = False

    def _count_once(self) -> None:
        if self._counted_pid != os.getpid():
            self._counted_pid = os.getpid()
            self._count_exit()


def exit_with_exception(exception: BaseException) -> None:
    """End the process as if the last statement of its program had raised `exception`."""
    sys.last_type, sys.last_value, sys.last_traceback = type(exception), exception, None
    sys.excepthook(type(exception), exception.with_traceback(None), None)
    try:
        # Python has already chosen its exit status. Py_Exit runs the whole shutdown, and then exits with this one.
        __import__("ctypes").pythonapi.Py_Exit(1)
    finally:
        os._exit(1)  # this Python has no ctypes
