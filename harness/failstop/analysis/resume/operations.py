"""Describes crash states and windows by the system calls that bound them."""

from failstop.model.file_watch import FileOperation


def describe_state(operation: FileOperation | None, next_operation: FileOperation | None) -> str:
    """`operation` has produced the state, and `next_operation` ends it."""
    if not operation:
        return "before the job's first change"
    if _is_continued(operation, next_operation):
        return f"while {operation.path} is written"
    if operation.call == "write":
        return f"after {operation.path} is written"
    return f"after {_describe_operation(operation)}"


def describe_window(
    opening: FileOperation | None, closing: FileOperation | None, after_closing: FileOperation | None
) -> str:
    start = f"from {_describe_operation(opening)}" if opening else "from the start"
    if not closing:
        return f"{start} to the end"
    if closing.call == "write" and not _is_continued(closing, after_closing):
        return f"{start} until {closing.path} is complete"
    return f"{start} until {_describe_operation(closing)}"


def _describe_operation(operation: FileOperation) -> str:
    if operation.call == "write":
        return f"a write to {operation.path}"
    noun = {"create": "creation", "truncate": "truncation"}.get(operation.call, operation.call)
    if operation.source:
        return f"the {noun} of {operation.source} to {operation.path}"
    return f"the {noun} of {operation.path}"


def _is_continued(operation: FileOperation, next_operation: FileOperation | None) -> bool:
    if not next_operation:
        return False
    return operation.call == next_operation.call == "write" and operation.path == next_operation.path
