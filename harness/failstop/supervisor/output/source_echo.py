"""Recognises the source lines that Python echoes in tracebacks and warnings, which are not error messages."""

import re
from collections.abc import Iterator, Sequence

from failstop.supervisor.output.line_search import LineSearch

CONTEXT_LINE_COUNT = 8  # lines allowed between a frame and its source: other ranks' output, or a long statement

# Lines of a traceback may carry labels such as "[rank0]: ", and the bars of an exception group.
_MARGIN = re.compile(r"(?:\[[^\]\s]*\]:? ?)*([ |]*)")
_FRAME = re.compile(r'File "[^"\n]*", line \d+')
_EXCEPTION = re.compile(r"(?:(?:[\w<>]+\.)+\w+|_?[A-Z]\w*[a-z]\w*)(?::| *$)")
_RICH_SOURCE = re.compile(r"│ [❱ ] +\d+ ")
_RAISE = re.compile(r"\braise [\w.]+\(")
_WARNING = re.compile(r"\.py:\d+: \w*Warning: ")


class EchoFilter:
    """Searches the consecutive blocks of one source, and omits the matches in echoed source lines."""

    def __init__(self) -> None:
        self._context_lines: list[str] = []

    def find_matches(self, search: LineSearch, block: str) -> Iterator[tuple[int, re.Match[str]]]:
        """Yield the index and the match of each matching line of `block`."""
        if not (matching := search.find_lines(block)):
            return
        lines, offset = self._context_lines + block.split("\n"), len(self._context_lines)
        for index in range(offset, len(lines)):
            match = search.regex.search(lines[index]) if lines[index] in matching else None
            if match and not is_source_echo(match, lines[max(0, index - CONTEXT_LINE_COUNT) : index]):
                yield index - offset, match

    def add_context(self, block: str) -> None:
        """Call this after the last search of `block`."""
        self._context_lines = (self._context_lines + block.rsplit("\n", CONTEXT_LINE_COUNT))[-CONTEXT_LINE_COUNT:]


def is_source_echo(match: re.Match[str], earlier: Sequence[str]) -> bool:
    line = match.string
    if _RICH_SOURCE.search(line):
        return True
    if earlier and _WARNING.search(earlier[-1]) and _split_margin(line)[0] == 2:
        return True
    frame_index = next((index for index in reversed(range(len(earlier))) if _FRAME.search(earlier[index])), None)
    if frame_index is None or _FRAME.match(line.lstrip()):
        return False
    # Unbuffered ranks interleave within lines, which can separate a statement from its indentation.
    statement = _RAISE.search(line)
    if statement and statement.start() <= match.end():
        return True
    frame_indent = _split_margin(earlier[frame_index])[0]
    for indent, text in map(_split_margin, earlier[frame_index + 1 :]):
        if indent == frame_indent - 2 and _EXCEPTION.match(text):
            return False  # the frames have ended, so this line continues the exception's message
    return _split_margin(line)[0] > frame_indent


def _split_margin(line: str) -> tuple[int, str]:
    """Return the indentation width of `line`, and the text after its labels and indentation."""
    margin = _MARGIN.match(line)
    assert margin
    return len(margin[1]), line[margin.end() :]
