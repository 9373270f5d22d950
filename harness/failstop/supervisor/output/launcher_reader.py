"""Reads one source of output by the table in model/launcher_output.py."""

import re
import signal
import time
from collections import defaultdict
from dataclasses import dataclass

from failstop.model.launcher_output import LAUNCHER_OUTPUTS, LauncherOutput
from failstop.supervisor.output.line_search import LineSearch
from failstop.supervisor.output.source_echo import EchoFilter

MAX_LINE_DISTANCE = 16  # between consecutive lines of an attribution, which other processes' output can separate
MAX_ATTRIBUTION_COUNT = 300  # for each source
_MAX_STOP_COUNT = 4096  # for each launcher and source; the oldest is dropped

type _LineMatches = dict[str, re.Match[str]]  # by pattern


@dataclass(frozen=True)
class Attribution:
    launcher: str
    pid: int | None
    rank: int | None  # in the launcher's RankScope
    line: str  # the lines that matched, joined with spaces
    read_time: float  # CLOCK_MONOTONIC


@dataclass
class _PartialAttribution:
    matches: list[re.Match[str]]
    last_line_number: int


def _list_patterns(output: LauncherOutput) -> list[str]:
    attribution_patterns = [pattern for form in output.attributions for pattern in form]
    return [*attribution_patterns, *output.stop_lines, *output.exit_lines, *output.other_cleanup_lines]


_SEARCHES = {pattern: LineSearch(pattern) for output in LAUNCHER_OUTPUTS.values() for pattern in _list_patterns(output)}


class LauncherReader:
    def __init__(self) -> None:
        self.discard_state()

    def discard_state(self) -> None:
        """Forget all lines so far, because they precede the fault."""
        self._launchers = [_LauncherState(name, output) for name, output in LAUNCHER_OUTPUTS.items()]
        self._attributions: list[Attribution] = []
        self._seen_attributions: set[tuple[str, int | None, int | None]] = set()
        self._line_count = 0

    def take_attributions(self) -> list[Attribution]:
        """Return the attributions since the last call. One that repeats an earlier one is omitted."""
        attributions, self._attributions = self._attributions, []
        return attributions

    def read_block(self, block: str, first_index: int, echo_filter: EchoFilter) -> set[int]:
        """Read the lines of `block` from `first_index` on. Return the indices of the cleanup lines."""
        matches_by_index: defaultdict[int, _LineMatches] = defaultdict(dict)
        for pattern, search in _SEARCHES.items():
            for index, match in echo_filter.find_matches(search, block):
                if index >= first_index:
                    matches_by_index[index][pattern] = match
        cleanup_indices = set()
        for index, matches in sorted(matches_by_index.items()):
            for launcher in self._launchers:
                if attribution := launcher.complete_attribution(matches, self._line_count + index):
                    self._add_attribution(attribution)
                launcher.record_stops(matches)
                if launcher.is_cleanup_line(matches):
                    cleanup_indices.add(index)
        self._line_count += block.count("\n") + 1
        return cleanup_indices

    def _add_attribution(self, attribution: Attribution) -> None:
        key = (attribution.launcher, attribution.pid, attribution.rank)
        if key not in self._seen_attributions and len(self._seen_attributions) < MAX_ATTRIBUTION_COUNT:
            self._seen_attributions.add(key)
            self._attributions.append(attribution)


class _LauncherState:
    def __init__(self, name: str, output: LauncherOutput) -> None:
        self._name, self._output = name, output
        self._partial_attributions: dict[tuple[str, ...], _PartialAttribution] = {}
        self._sent_signals: dict[int, set[int | None]] = {}  # by pid
        self._has_stopped_all = False

    def complete_attribution(self, matches: _LineMatches, line_number: int) -> Attribution | None:
        """Advance each form of attribution by one line, and return the one that this line completes."""
        if self._has_stopped_all:
            return None
        for form in self._output.attributions:
            partial = self._partial_attributions.get(form)
            if not partial or line_number - partial.last_line_number > MAX_LINE_DISTANCE:
                partial = self._partial_attributions[form] = _PartialAttribution([], line_number)
            if match := matches.get(form[len(partial.matches)]):
                partial.matches.append(match)
                partial.last_line_number = line_number
            if len(partial.matches) == len(form):
                del self._partial_attributions[form]
                return self._build_attribution(partial.matches)
        return None

    def record_stops(self, matches: _LineMatches) -> None:
        for match in filter(None, map(matches.get, self._output.stop_lines)):
            if (pid := _parse_group(match, "pid")) is None:
                self._has_stopped_all = True
                continue
            self._sent_signals.setdefault(pid, set()).add(_parse_group(match, "signal"))
            if len(self._sent_signals) > _MAX_STOP_COUNT:
                del self._sent_signals[next(iter(self._sent_signals))]

    def is_cleanup_line(self, matches: _LineMatches) -> bool:
        if any(pattern in matches for pattern in self._output.stop_lines + self._output.other_cleanup_lines):
            return True
        return any(map(self._is_caused_by_stop, filter(None, map(matches.get, self._output.exit_lines))))

    def _is_caused_by_stop(self, exit_match: re.Match[str]) -> bool:
        if self._has_stopped_all:
            return True
        pid, fatal_signal = _parse_group(exit_match, "pid"), _parse_group(exit_match, "signal")
        if pid is None or pid not in self._sent_signals:
            return False
        # A launcher also signals a process that is already dying of another signal, for example while it dumps core.
        return fatal_signal is None or fatal_signal in self._sent_signals[pid]

    def _build_attribution(self, matches: list[re.Match[str]]) -> Attribution:
        numbers = {name: _parse_group(match, name) for match in matches for name in match.groupdict()}
        line = " ".join(word for match in matches for word in match.string.split())
        return Attribution(self._name, numbers.get("pid"), numbers.get("rank"), line, time.monotonic())


def _parse_group(match: re.Match[str], name: str) -> int | None:
    """Return the value of the group `name`, which is a number or the name of a signal, or None if it has none."""
    text = match.groupdict().get(name) or ""
    return int(text) if text.isdecimal() else signal.Signals.__members__.get(text)
