"""Formats a stack or a traceback, innermost frame first."""

import itertools
import re
from collections.abc import Iterator, Sequence

from failstop.model.frames import Frame, Stack

_LIBRARY_ROOT = re.compile(r"^/.*/(?:(?:site|dist)-packages|lib(?:64)?/python[\d.]+t?)/")
_MAX_LINE_LENGTH = 300
_MAX_PACKAGE_COUNT = 4
_MAX_CYCLE_LENGTH = 12  # in lines
_MIN_FOLDED_REPETITION_COUNT = 3
_LIBRARY_STACK_FRAME_COUNT = 4


def format_frame(frame: Frame) -> str:
    text = str(Frame(frame.function, _LIBRARY_ROOT.sub("", frame.file), frame.line))
    return (f"{text}: {frame.source.strip()}" if frame.source else text)[:_MAX_LINE_LENGTH]


def format_full_stack(stack: Stack) -> list[str]:
    return [format_frame(frame) for frame in stack if not frame.is_probe_code]


def format_collapsed_stack(stack: Stack) -> list[str]:
    """Keep every frame of the user's code, each library function that it called, and the innermost frame."""
    frames = [frame for frame in stack if not frame.is_probe_code]
    if not any(frame.is_user_code for frame in frames):
        innermost, callers = frames[:_LIBRARY_STACK_FRAME_COUNT], frames[_LIBRARY_STACK_FRAME_COUNT:]
        return [*map(format_frame, innermost), *_summarize_frames(callers)]
    segments = [list(segment) for _, segment in itertools.groupby(frames, lambda frame: frame.is_user_code)]
    lines: list[str] = []
    for index, segment in enumerate(segments):
        if segment[0].is_user_code:
            lines += map(format_frame, segment)
        else:
            lines += _collapse_library_frames(segment, is_top=index == 0, has_caller=index + 1 < len(segments))
    return list(_fold_recursion(lines))


def _collapse_library_frames(frames: Sequence[Frame], is_top: bool, has_caller: bool) -> Iterator[str]:
    kept_indexes = {0} if is_top else set()
    if has_caller:
        unwrapped_indexes = [index for index, frame in enumerate(frames) if not frame.is_wrapper]
        kept_indexes |= {len(frames) - 1, *unwrapped_indexes[-1:]}  # a decorator's frame does not name the function
    start = 0
    for index in sorted(kept_indexes):
        yield from _summarize_frames(frames[start:index])
        yield format_frame(frames[index])
        start = index + 1
    yield from _summarize_frames(frames[start:])


def _summarize_frames(frames: Sequence[Frame]) -> list[str]:
    """Return at most one line. A single frame is no longer than its summary, so it stays."""
    if len(frames) <= 1:
        return [format_frame(frame) for frame in frames]
    packages = list(dict.fromkeys(map(_get_package, frames)))
    if len(packages) > _MAX_PACKAGE_COUNT:
        packages[_MAX_PACKAGE_COUNT:] = ["..."]
    return [f"... {len(frames)} frames in {', '.join(packages)}"]


def _get_package(frame: Frame) -> str:
    """Return torch for site-packages/torch/nn/module.py, and importlib for <frozen importlib._bootstrap>."""
    path = _LIBRARY_ROOT.sub("", frame.file).removeprefix("<frozen ").lstrip("/")
    return path if path.startswith("<") else re.split(r"[/.>]", path)[0]


def _fold_recursion(lines: list[str]) -> Iterator[str]:
    index = 0
    while index < len(lines):
        cycle_length, repetition_count = _find_cycle(lines, index)
        yield from lines[index : index + cycle_length]
        if repetition_count > 1:
            subject = "line repeats" if cycle_length == 1 else f"{cycle_length} lines repeat"
            yield f"... the previous {subject} {repetition_count - 1} more times"
        index += cycle_length * repetition_count


def _find_cycle(lines: list[str], start: int) -> tuple[int, int]:
    """Return the length and the repetition count of the shortest cycle at `start`, or (1, 1) if there is none."""
    for length in range(1, min(_MAX_CYCLE_LENGTH, len(lines) - start) + 1):
        cycle, count = lines[start : start + length], 1
        while lines[start + count * length : start + (count + 1) * length] == cycle:
            count += 1
        if count >= _MIN_FOLDED_REPETITION_COUNT:
            return length, count
    return 1, 1
