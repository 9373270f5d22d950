"""Converts frames and exceptions to the literals that the probe's reports contain."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_FRAME_COUNT, _MAX_MESSAGE_LENGTH, _MAX_CHAIN_LENGTH = 200, 16_000, 20


def list_callers(frame: "Any") -> "list[Any]":
    """Return `frame` and its callers, innermost first."""
    callers = []
    while frame:
        callers.append(frame)
        frame = frame.f_back
    return callers


def describe_stack(frames: "list[Any]") -> "list[dict[str, object]]":
    return [_describe_frame(frame, frame.f_lineno) for frame in frames[:_MAX_FRAME_COUNT]]


def describe_traceback(exception: BaseException) -> "list[dict[str, object]]":
    stack, entry = [], exception.__traceback__
    while entry:
        stack.append(_describe_frame(entry.tb_frame, entry.tb_lineno))
        entry = entry.tb_next
    return stack[::-1][:_MAX_FRAME_COUNT]


def describe_exception_chain(exception: BaseException) -> "dict[str, object]":
    origin = exception
    for _ in range(_MAX_CHAIN_LENGTH):
        earlier = origin.__cause__ if origin.__suppress_context__ else origin.__context__
        if earlier is None or earlier.__traceback__ is None:  # a pool's RemoteTraceback was never raised
            break
        origin = earlier
    described_origin = None if origin is exception else _describe_exception(origin)
    return {"exception": _describe_exception(exception), "origin": described_origin}


def get_thread_name(ident: int) -> str:
    """Return an empty name for the main thread."""
    threading: Any = sys.modules.get("threading")
    if not threading or ident == threading.main_thread().ident:
        return ""
    return str(getattr(threading._active.get(ident), "name", "a native thread"))


def _describe_exception(exception: BaseException) -> "dict[str, object]":
    try:
        message = str(exception)
    except Exception:
        message = ""
    if len(message) > _MAX_MESSAGE_LENGTH:  # a message that quotes a traceback has its cause at the end
        message = f"{message[: _MAX_MESSAGE_LENGTH // 2]}\n{message[-_MAX_MESSAGE_LENGTH // 2 :]}"
    return {"type": type(exception).__name__, "message": message, "stack": describe_traceback(exception)}


def _describe_frame(frame: "Any", line: "int | None") -> "dict[str, object]":
    code = frame.f_code
    return {"function": getattr(code, "co_qualname", code.co_name), "file": code.co_filename, "line": line or 0}
