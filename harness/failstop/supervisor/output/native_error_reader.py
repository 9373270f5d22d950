"""Finds the errors that no Python exception reports in one source of output: NCCL's timeouts, and C++ exceptions."""

from typing import NamedTuple

from failstop.model.launcher_output import ABORT_PATTERN, COLLECTIVE_TIMEOUT_PATTERN
from failstop.supervisor.output.line_buffer import LineBuffer, strip_escapes
from failstop.supervisor.output.line_search import LineSearch
from failstop.supervisor.output.source_echo import EchoFilter

_MAX_RANK_COUNT = 1024
_TIMEOUT_SEARCH, _ABORT_SEARCH = LineSearch(COLLECTIVE_TIMEOUT_PATTERN), LineSearch(ABORT_PATTERN)


class NativeErrors(NamedTuple):
    timeouts: dict[int | None, str]  # the line of each global rank's first timeout; the key None is an unknown rank
    abort_messages: list[str]


class NativeErrorReader:
    def __init__(self, source_rank: int | None) -> None:
        self._source_rank = source_rank
        self._buffer = LineBuffer()
        self._echo_filter = EchoFilter()
        self._reported_ranks: set[int | None] = set()

    def find_errors(self, data: bytes, final: bool = False) -> NativeErrors:
        """Return the errors in the lines that `data` completes."""
        if (raw_block := self._buffer.complete_lines(data, final)) is None:
            return NativeErrors({}, [])
        block = strip_escapes(raw_block)
        abort_messages = [match["message"] for _, match in self._echo_filter.find_matches(_ABORT_SEARCH, block)]
        errors = NativeErrors(self._find_timeouts(block), abort_messages)
        self._echo_filter.add_context(block)
        return errors

    def _find_timeouts(self, block: str) -> dict[int | None, str]:
        timeouts = {}
        for _, match in self._echo_filter.find_matches(_TIMEOUT_SEARCH, block):
            rank = int(match["rank"]) if match["rank"] else self._source_rank
            # torch repeats the message without the rank's prefix when it aborts the process.
            is_repeated = rank in self._reported_ranks or (rank is None and self._reported_ranks)
            if not is_repeated and len(self._reported_ranks) < _MAX_RANK_COUNT:
                self._reported_ranks.add(rank)
                timeouts[rank] = match.string
        return timeouts
