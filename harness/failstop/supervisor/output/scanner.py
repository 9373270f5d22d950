"""Searches a stream of output for patterns, line by line, in bounded memory."""

from collections.abc import Collection, Iterable

from failstop.supervisor.output.launcher_reader import LauncherReader
from failstop.supervisor.output.line_buffer import LineBuffer, strip_escapes
from failstop.supervisor.output.line_search import LineSearch
from failstop.supervisor.output.source_echo import EchoFilter


class Scanner:
    """Finds the lines that match `patterns`, except source lines that Python echoes.

    `marker` matches the line that signals the fault. Such a line matches no other pattern, and at its first
    occurrence the preceding lines are skipped.

    `launcher_reader` reads the same lines. Those of `patterns` that are in `cause_patterns` skip its cleanup lines.
    """

    def __init__(
        self,
        patterns: Iterable[str],
        marker: str | None = None,
        launcher_reader: LauncherReader | None = None,
        cause_patterns: Collection[str] = (),
    ) -> None:
        self.marker_seen = False
        self._marker = LineSearch(marker) if marker else None
        self._searches = {pattern: LineSearch(pattern) for pattern in patterns}
        self._launcher_reader, self._cause_patterns = launcher_reader, cause_patterns
        self._buffer = LineBuffer()
        self._echo_filter = EchoFilter()
        self._stale_length = 0  # length of the prefix of the partial line that is searched only for the marker

    @property
    def has_fresh_partial_line(self) -> bool:
        return len(self._buffer.partial_line) > self._stale_length

    def expire_partial_line(self) -> None:
        """Mark the buffered part of the current line as printed before the fault."""
        self._stale_length = len(self._buffer.partial_line)

    def feed(self, data: bytes, final: bool = False) -> dict[str, str]:
        """Return a matching line for each pattern that the newly completed lines match."""
        if not (self._searches or self._marker or self._launcher_reader):
            return {}
        block = self._buffer.complete_lines(data, final)
        matches = {} if block is None else self._search_block(block)
        # Search the partial line too: the deadline starts at the marker, and the line break may come much later.
        if self._buffer.partial_line and self._find_marker(strip_escapes(self._buffer.partial_line)) is not None:
            return {}
        return matches

    def _search_block(self, raw_block: str) -> dict[str, str]:
        block, first_index = strip_escapes(raw_block), 0
        if (marker_index := self._find_marker(block)) is not None:
            first_index = marker_index + 1
        elif self._stale_length:
            if self._is_marker(block.partition("\n")[0]):
                first_index = 1
            else:
                block = strip_escapes(raw_block[self._stale_length :])
        self._stale_length = 0
        cleanup_indices: set[int] = set()
        if self._launcher_reader:
            cleanup_indices = self._launcher_reader.read_block(block, first_index, self._echo_filter)
        matches = {}
        for pattern, search in self._searches.items():
            skipped_indices = cleanup_indices if pattern in self._cause_patterns else ()
            for index, match in self._echo_filter.find_matches(search, block):
                if index >= first_index and index not in skipped_indices and not self._is_marker(match.string):
                    matches[pattern] = match.string
                    break
        self._echo_filter.add_context(block)
        return matches

    def _find_marker(self, block: str) -> int | None:
        """Return the index of the line of `block` with the first occurrence of the marker in the stream, or None."""
        if not self._marker or self.marker_seen:
            return None
        index = next((index for index, _ in self._echo_filter.find_matches(self._marker, block)), None)
        self.marker_seen = index is not None
        if self.marker_seen and self._launcher_reader:
            self._launcher_reader.discard_state()
        return index

    def _is_marker(self, line: str) -> bool:
        return bool(self._marker and self._marker.find_lines(line))
