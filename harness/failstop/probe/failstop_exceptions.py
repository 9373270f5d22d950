"""Reports the exceptions that end a process or a thread, or that the job logs, and the end of its program."""

import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from failstop.probe import failstop_frames as frames
    from failstop.probe import failstop_hooks as hooks
    from failstop.probe import failstop_probe as probe
    from failstop.probe import failstop_snapshot as snapshot
else:
    import failstop_frames as frames
    import failstop_hooks as hooks
    import failstop_probe as probe
    import failstop_snapshot as snapshot

# The values of Handling in model/events.py, most significant last.
_HANDLINGS = LOGGED, EXIT, CLEANUP, LOST, UNCAUGHT = ("logged", "exit", "cleanup", "lost", "uncaught")
# Library functions that catch an exception only to format it, by file name and function name.
_FINAL_HANDLERS = {
    ("process.py", "_bootstrap"): UNCAUGHT,  # multiprocessing
    ("spawn.py", "_wrap"): UNCAUGHT,  # torch.multiprocessing
    ("threading.py", "_bootstrap_inner"): LOST,
    ("queues.py", "_feed"): LOST,
}
_MAIN_FUNCTIONS = ("<module>", "_run_module_as_main")
_MAX_HANDLED_COUNT = 50


class ExceptionReporter:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._reported: set[tuple[object, ...]] = set()  # so that a retry loop reports its exception once

    def install_hooks(self) -> None:
        is_default_hook = sys.excepthook is sys.__excepthook__
        hooks.add_pre_call_hook(sys, "excepthook", lambda _: _call_observer(self._report_uncaught))
        if is_default_hook:  # libraries such as trio install their own hook only if these two are the same object
            sys.__excepthook__ = sys.excepthook
        hooks.add_builtin_hook(sys, "exit", probe.ignore_errors(self._report_exit))
        atexit.register(_call_observer, self._report_finish)
        hooks.call_after_import("threading", probe.ignore_errors(self._hook_threading))
        hooks.call_after_import("traceback", probe.ignore_errors(self._hook_traceback))
        hooks.hook_module_function(
            "torch.distributed.distributed_c10d", "destroy_process_group", probe.ignore_errors(self._report_departure)
        )

    def _hook_threading(self, module: "Any") -> None:
        # Python calls it when the main program has ended, before it waits for threads and runs atexit handlers.
        hooks.add_pre_call_hook(module, "_shutdown", lambda _: _call_observer(self._report_finish))
        if not hasattr(module, "excepthook"):  # before Python 3.8, a thread formats its exception itself
            return
        original_hook = module.excepthook

        def report_and_print(arguments: "Any") -> None:
            _call_observer(self._report_exception, arguments.exc_value, LOST)
            original_hook(arguments)

        hooks.patch_function(module, "excepthook", report_and_print)
        if getattr(module, "__excepthook__", None) is original_hook:
            module.__excepthook__ = module.excepthook

    def _hook_traceback(self, module: "Any") -> None:
        """logging, multiprocessing and the DataLoader all format exceptions through this class."""
        hooks.add_pre_call_hook(module.TracebackException, "__init__", probe.ignore_errors(self._report_formatted))

    def _report_formatted(self, arguments: "dict[str, Any]") -> None:
        exception = arguments["exc_value"]
        if arguments.get("_seen") is None and exception.__traceback__:  # `_seen` marks an exception of a chain
            code = exception.__traceback__.tb_frame.f_code
            handling = _FINAL_HANDLERS.get((os.path.basename(code.co_filename), code.co_name), LOGGED)
            self._report_exception(exception, handling)

    def _report_uncaught(self) -> None:
        """Python sets `sys.last_value` before it calls the hook. So does pytest, but not for the outermost frame."""
        exception = getattr(sys, "last_value", None)
        if exception is None:
            return
        frame = exception.__traceback__ and exception.__traceback__.tb_frame
        if not frame or (frame.f_back is None and frame.f_code.co_name in _MAIN_FUNCTIONS):
            self._report_exception(exception, UNCAUGHT)

    def _report_finish(self) -> None:
        self._report_uncaught()  # the job may have replaced sys.excepthook
        probe.send_report("finished")

    def _report_exit(self, status: object = None) -> None:
        self._report_exception(sys.exc_info()[1], EXIT if status else LOGGED)

    def _report_departure(self, arguments: "dict[str, Any]") -> None:
        """The peers lose their connections now, which may be long before this rank prints its exception."""
        if arguments.get("group") is None:
            self._report_exception(sys.exc_info()[1], CLEANUP)
            probe.send_report("finished")

    def _report_exception(self, exception: "BaseException | None", handling: str) -> None:
        if exception is None or isinstance(exception, (SystemExit, GeneratorExit, StopIteration)):
            return
        if self._pid != os.getpid():  # a fork reports for itself
            self._pid, self._reported = os.getpid(), set()
        if handling in (LOGGED, LOST) and len(self._reported) >= _MAX_HANDLED_COUNT:
            return
        key = (type(exception).__name__, str(frames.describe_traceback(exception)[:1]))
        if any((other, *key) in self._reported for other in _HANDLINGS[_HANDLINGS.index(handling) :]):
            return
        self._reported.add((handling, *key))
        thread_name = frames.get_thread_name(_thread.get_ident())
        probe.send_report(
            "exception", handling=handling, thread=thread_name, **frames.describe_exception_chain(exception)
        )
        if "timed out" in str(exception).lower():  # the rank would exit before the supervisor's request reached it
            snapshot.server.send_collectives()


@probe.ignore_errors
def _call_observer(observer: "Any", *arguments: "Any") -> None:
    observer(*arguments)


reporter = ExceptionReporter()
