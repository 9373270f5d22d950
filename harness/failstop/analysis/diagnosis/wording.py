"""Phrases that name processes, exceptions and positions in code."""

import itertools
import re
from collections.abc import Iterable, Sequence

from failstop.analysis.diagnosis.job import JobIndex
from failstop.model.events import ExceptionInfo
from failstop.model.frames import Frame, Stack, find_user_frame, split_stack
from failstop.model.record import Process

JOIN_FUNCTION = "init_process_group"

_MAX_QUOTE_LENGTH, _MAX_RANGE_COUNT = 200, 8
_COLLECTIVE_FILE = re.compile(r"/torch/distributed/distributed_c10d\.py$")
_COLLECTIVE_FUNCTION = re.compile(
    r"all_reduce|all_gather|all_to_all|broadcast|reduce|gather|scatter|(monitored_)?barrier|send|recv"
    r"|init_process_group|new_group"
)
_SOURCE_POSITION = re.compile(
    r"^\[(?:enforce fail at )?[./][^\]]*\.c(?:c|pp)?:\d+\] "
)  # with which gloo starts its messages


def describe_processes(processes: Sequence[Process]) -> str:
    if len(processes) == 1:
        return processes[0].name
    ranks = [process.rank for process in processes if process.rank is not None]
    return describe_ranks(ranks) if len(ranks) == len(processes) else f"{len(processes)} processes"


def describe_ranks(ranks: Iterable[int]) -> str:
    """Return a phrase such as "rank 3", "ranks 0, 1" or "ranks 0-136, 138-255"."""
    unique_ranks = set(ranks)
    ranges = list_ranges(unique_ranks)
    if len(ranges) > _MAX_RANGE_COUNT:
        return f"{len(unique_ranks)} ranks ({', '.join(ranges[:_MAX_RANGE_COUNT])}, ...)"
    return f"{'rank' if len(unique_ranks) == 1 else 'ranks'} {', '.join(ranges)}"


def list_ranges(numbers: Iterable[int]) -> list[str]:
    """Return the numbers in order, with three or more consecutive ones as "FIRST-LAST"."""
    ranges: list[str] = []
    for _, group in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        consecutive = [str(number) for _, number in group]
        ranges += [f"{consecutive[0]}-{consecutive[-1]}"] if len(consecutive) > 2 else consecutive
    return ranges


def name_process(job: JobIndex, process: Process) -> str:
    """Return the name of `process`, with the rank that it works for, or with its command if it has no role."""
    if process.rank is not None or process.parent is None:
        return process.name
    name = process.name
    if not (process.has_role or process.title or process.is_fork) and process.command:
        name = f"`{shorten_command(process.command)[:60]}`"
    rank = job.get_owning_rank(process)
    return name if rank is None else f"{name} of rank {rank}"


def shorten_command(command: str) -> str:
    """Remove the directories of absolute paths."""
    return " ".join(re.sub(r"(?<!\S)/\S*/", "", command).split())


def format_exception(exception: ExceptionInfo) -> str:
    """Return "TYPE: MESSAGE" in one line of bounded length."""
    lines = [line.strip() for line in exception.message.splitlines() if line.strip()]
    message = _SOURCE_POSITION.sub("", lines[0]) if lines else ""
    if len(lines) > 1 and message.endswith(":"):
        message = f"{message} {lines[1]}"
    if len(message) > _MAX_QUOTE_LENGTH:
        message = f"{message[:_MAX_QUOTE_LENGTH]}..."
    return f"{exception.type}: {message}" if message else exception.type


def quote_exception(exception: ExceptionInfo) -> str:
    frame = find_position(exception.stack)
    return f'"{format_exception(exception)}"' + (f" at {frame.location}" if frame else "")


def find_position(stack: Stack) -> Frame | None:
    """Return the innermost frame of the job's own code, or else the innermost frame."""
    return find_user_frame(stack) or next(iter(stack), None)


def find_collective_call(stack: Stack) -> str | None:
    """Return the function of torch.distributed that `stack` is in."""
    names = (frame.short_function for frame in reversed(stack) if _COLLECTIVE_FILE.search(frame.file))
    return next(filter(_COLLECTIVE_FUNCTION.match, names), None)


def describe_position(stack: Stack, operation: str | None = None) -> str:
    """Return a phrase such as "in all_gather, under compute at train.py:12 (on_train_epoch_end)".

    `operation` replaces the innermost function, which is otherwise a collective or a function of a package.
    """
    library_frames, user_frame = split_stack(stack)
    named_frames = [frame for frame in library_frames if not frame.is_wrapper]
    package_functions = (frame.short_function for frame in named_frames if "-packages/" in frame.file)
    innermost = operation or find_collective_call(library_frames) or next(package_functions, None)
    if not user_frame:
        frame = next(iter(named_frames), stack[0])
        return f"in {innermost}" if innermost else f"in {frame.short_function} at {frame.location}"
    names = [frame.short_function for frame in reversed(named_frames)]
    called = next((name for name in names if not name.startswith("_")), names[0] if names else None)
    if not innermost or (called and innermost.startswith("_") and called in innermost):
        return f"in {called or user_frame.short_function} at {user_frame.location}"
    if called and not innermost.startswith(called):
        phrase = f"in {innermost}, under {called} at {user_frame.location}"
    else:
        phrase = f"in {innermost} at {user_frame.location}"
    return phrase if user_frame.short_function.startswith("<") else f"{phrase} ({user_frame.short_function})"
