"""Detects the calls of the functions that `call=` names."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType

    from failstop.probe import failstop_tracer as tracer
else:
    import failstop_tracer as tracer

# sys.monitoring suggests 0, 1, 2 and 5 for debuggers, coverage, profilers and optimizers, so those come last.
_TOOL_IDS = (4, 3, 5, 2, 1, 0)


def watch_calls(counters: "list[str]", count_event: "Callable[[str], None]") -> None:
    """Call `count_event(counter)` on entry to each function that one of `counters` names, as in "call:Model.forward".

    It runs in the calling thread, and an exception that it raises propagates to the job.
    """
    scopes_by_name: dict[str, list[tuple[str, list[str]]]] = {}
    for counter in counters:
        *scope, name = counter.partition(":")[2].split(".")
        scopes_by_name.setdefault(name, []).append((counter, scope))

    def count_call(frame: "FrameType") -> None:
        for counter, scope in scopes_by_name[frame.f_code.co_name]:
            if _is_within(frame, scope):
                count_event(counter)

    function_names = frozenset(scopes_by_name)
    tool_id = _find_free_tool_id()
    if tool_id is None:
        tracer.trace_calls(function_names, count_call)
    else:
        _monitor_calls(tool_id, function_names, count_call)


def _find_free_tool_id() -> "int | None":
    if not hasattr(sys, "monitoring"):
        return None
    return next((tool_id for tool_id in _TOOL_IDS if sys.monitoring.get_tool(tool_id) is None), None)


def _monitor_calls(tool_id: int, function_names: "frozenset[str]", handle_call: "Callable[[FrameType], None]") -> None:
    """A function with another name costs one callback, at its first call."""
    monitoring = sys.monitoring

    def handle_start(code: "CodeType", instruction_offset: int) -> object:
        if code.co_name not in function_names:
            return monitoring.DISABLE
        handle_call(sys._getframe(1))
        return None

    monitoring.use_tool_id(tool_id, "failstop")
    monitoring.register_callback(tool_id, monitoring.events.PY_START, handle_start)
    monitoring.set_events(tool_id, monitoring.events.PY_START)


def _is_within(frame: "FrameType", scope: "list[str]") -> bool:
    """Whether the function is the job's, and each part of `scope` names its package, module, file or class."""
    code = frame.f_code
    if tracer.is_probe_code(code):
        return False
    names = {*frame.f_globals.get("__name__", "").split("."), os.path.basename(code.co_filename)[:-3]}
    names.update(getattr(code, "co_qualname", "").split("."))
    if scope and code.co_varnames[:1] == ("self",):
        names.add(type(frame.f_locals.get("self")).__name__)
    return names.issuperset(scope)
