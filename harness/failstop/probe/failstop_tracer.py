"""Detects calls with sys.settrace, for interpreters without sys.monitoring.

A trace function slows all Python code, so from Python 3.8 it is unset while no function with a watched name can exist.
Wrapping the function would be faster, but would miss the references and calls that precede the wrapper.
"""

import _thread
import _weakref
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType, FunctionType
    from typing import Any

    from failstop.probe import failstop_hooks as hooks
else:
    import failstop_hooks as hooks

    FunctionType = type(lambda: None)
    CodeType = type((lambda: None).__code__)

_PROBE_PATH_PREFIX = os.path.join(os.path.dirname(__file__), "failstop_")
_RESUME_OPCODE = (lambda: None).__code__.co_code[0]  # from Python 3.11, the first instruction of a plain function
_IMPORT_FUNCTION_NAME = "_find_and_load_unlocked"  # importlib calls it while it holds the lock of the module `name`


def trace_calls(function_names: "frozenset[str]", handle_call: "Callable[[FrameType], None]") -> None:
    """Call `handle_call(frame)` on entry to each function with one of `function_names`, in this and later threads."""

    def trace(frame: "FrameType", event: str, argument: object) -> None:
        if frame.f_code.co_name in function_names and _is_starting(frame):
            handle_call(frame)

    if "threading" in sys.modules:
        sys.modules["threading"].settrace(trace)
    import_hook = hooks.ImportHook()
    import_hook.after["threading"] = lambda module: module.settrace(trace)
    sys.meta_path.insert(0, import_hook)
    if _can_defer_tracing(function_names):
        _DeferredTracer(function_names, trace).install_hooks()
    else:
        sys.settrace(trace)


def is_probe_code(code: "CodeType") -> bool:
    return code.co_filename.startswith(_PROBE_PATH_PREFIX)


class _DeferredTracer:
    """An audit hook that sets the main thread's trace function when it may be needed. It has three states.

    Idle: no frame that could define a watched function can run, so there is no trace function.
    Provisional: a module that contains a watched function is running. Until it defines the function, each of its
    imports is idle, because the module's frame cannot advance before the import ends.
    Permanent: a watched function may exist, or another thread could define one. The hook is disabled.
    """

    def __init__(self, function_names: "frozenset[str]", trace: "Callable[[FrameType, str, object], None]") -> None:
        self._function_names, self._trace = function_names, trace
        self._module_codes: list[CodeType] = []  # those that contain a watched function
        self._lock_references: list[object] = []  # a weak reference has to stay alive for its callback to run
        self._is_permanent = False

    def install_hooks(self) -> None:
        original_start = _thread.start_new_thread

        def start_new_thread(*arguments: "Any") -> int:
            """The new thread may define a watched function, and cannot set this thread's trace function."""
            self._trace_permanently()
            return original_start(*arguments)

        _thread.start_new_thread = start_new_thread
        if "threading" in sys.modules:
            vars(sys.modules["threading"])["_start_new_thread"] = start_new_thread
        sys.addaudithook(self)

    def __call__(self, event: str, arguments: "tuple[Any, ...]") -> None:
        if event == "exec":
            if self._contains_watched_code(arguments[0]):
                self._module_codes.append(arguments[0])
                self._trace_provisionally()
        elif event == "function.__new__":  # as when cloudpickle loads a function
            if self._contains_watched_code(arguments[0]):
                self._trace_permanently()
        elif event == "object.__setattr__":  # as in an assignment to __code__
            if self._contains_watched_code(arguments[2]):
                self._trace_permanently()
        elif event == "cpython.run_file" and arguments[0].endswith(".pyc"):  # it raises no exec event
            self._trace_permanently()

    def _contains_watched_code(self, value: object) -> bool:
        return type(value) is CodeType and _contains_name(value, self._function_names)

    def _trace_permanently(self) -> None:
        if self._is_permanent:
            return
        self._is_permanent = True
        # An audit hook cannot be removed, and each read of f_code calls it. dict.get is a no-op written in C.
        type(self).__call__ = {}.get  # type: ignore[method-assign, assignment]
        sys.settrace(self._trace)

    def _trace_provisionally(self, lock_reference: object = None) -> None:
        if not self._is_permanent:
            sys.settrace(self._trace_until_defined)

    def _trace_until_defined(self, frame: "FrameType", event: str, argument: object) -> None:
        function_name = frame.f_code.co_name
        if function_name in self._function_names:
            self._trace_permanently()
            self._trace(frame, event, argument)
        elif function_name == _IMPORT_FUNCTION_NAME and not self._is_permanent:
            if any(self._may_have_functions(code) for code in self._module_codes):
                self._trace_permanently()
            else:
                self._pause_until_imported(frame.f_locals.get("name"))

    def _may_have_functions(self, parent_code: "CodeType") -> bool:
        """Whether a function or frame references nested code that has, or contains, a watched name."""
        for index in range(len(parent_code.co_consts)):
            if not self._contains_watched_code(parent_code.co_consts[index]):
                continue
            reference_count = sys.getrefcount(parent_code.co_consts[index]) - 2  # less co_consts and the argument
            if reference_count != 0 or self._may_have_functions(parent_code.co_consts[index]):
                return True
        return False

    def _pause_until_imported(self, module_name: object) -> None:
        """importlib frees a module's lock when the import returns or raises. Unlike a wrapper, this adds no frame."""
        lock_reference = sys.modules["_frozen_importlib"]._module_locks.get(module_name)
        if lock_reference is not None:
            self._lock_references.append(_weakref.ref(lock_reference(), self._trace_provisionally))
            sys.settrace(None)


def _can_defer_tracing(function_names: "frozenset[str]") -> bool:
    """Whether the interpreter has the audit events and the import locks, and no watched function is loaded yet."""
    if not (3, 8) <= sys.version_info[:2] <= (3, 11) or len(sys._current_frames()) > 1:
        return False
    was_imported = "gc" in sys.modules
    import gc

    if not was_imported:
        del sys.modules["gc"]
    if gc.get_freeze_count():  # as in a warm start; gc.get_objects omits frozen objects
        return False
    functions = (value for value in gc.get_objects() if type(value) is FunctionType)
    job_functions = (function for function in functions if not is_probe_code(function.__code__))
    return not any(_contains_name(function.__code__, function_names) for function in job_functions)


def _contains_name(code: "CodeType", function_names: "frozenset[str]") -> bool:
    """Whether `code`, or code that is nested in it, has one of `function_names`."""
    if code.co_name in function_names:
        return True
    for constant in code.co_consts:  # noqa: SIM110 (it scans every imported module, and any() is slower)
        if type(constant) is CodeType and _contains_name(constant, function_names):
            return True
    return False


def _is_starting(frame: "FrameType") -> bool:
    """A generator or coroutine raises the same event each time that it resumes, and for throw() and close()."""
    if sys.version_info[:2] < (3, 11):
        return frame.f_lasti < 0
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == _RESUME_OPCODE and argument & 3 == 0
