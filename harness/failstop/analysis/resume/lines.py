"""Compares the output of a restart with that of the uninterrupted run."""

import re
from collections.abc import Mapping, Sequence

from failstop.model.resume import Comparison

type Output = Mapping[str, Sequence[str]]  # the lines of each stream or log file

_MAX_LINE_COUNT, _MAX_LINE_LENGTH = 3, 300


class ReferenceOutput:
    def __init__(self, output: Output, pattern: str | None) -> None:
        self._regex = re.compile(pattern) if pattern else None
        self._all_lines = {line for lines in output.values() for line in lines}
        compared = [self._select_values(lines) for lines in output.values()]
        self._compared_values = {value for values in compared for value in values}
        self._last_values = [values[-1] for values in compared if values]

    @property
    def has_compared_lines(self) -> bool:
        return bool(self._compared_values)

    def count_repeated_lines(self, output: Output) -> int:
        return len(self._all_lines.intersection(line for lines in output.values() for line in lines))

    def compare_output(self, output: Output, may_be_silent: bool = False) -> Comparison:
        """`may_be_silent` is true for a restart from the last checkpoint, which has no step left to report."""
        values = [value for lines in output.values() for value in self._select_values(lines)]
        if may_be_silent and not values:
            return Comparison()
        unexpected = [value for value in values if value not in self._compared_values]
        missing = [value for value in self._last_values if value not in values]
        return Comparison(unexpected_lines=_shorten_lines(unexpected), missing_lines=_shorten_lines(missing))

    def _select_values(self, lines: Sequence[str]) -> list[str]:
        """Return each matching line or, if the pattern has a group named `value`, that group's text."""
        if not self._regex:
            return []
        matches = filter(None, map(self._regex.search, lines))
        return [match.groupdict().get("value") or match.string.strip() for match in matches]


def _shorten_lines(lines: Sequence[str]) -> tuple[str, ...]:
    """Keep the first lines and the last one."""
    kept = [*lines[: _MAX_LINE_COUNT - 1], lines[-1]] if len(lines) > _MAX_LINE_COUNT else lines
    return tuple(line[:_MAX_LINE_LENGTH] for line in kept)
