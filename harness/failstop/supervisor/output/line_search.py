"""Finds the lines of a block of text that match one pattern, quickly and in bounded CPU time."""

import contextlib
import re
import signal
from collections.abc import Iterator

from failstop.model.patterns import RequiredText, find_required_text
from failstop.supervisor.errors import Aborted

MAX_SEARCH_CPU_S = 2.0  # for one block, of up to 128 KiB


class LineSearch:
    def __init__(self, pattern: str) -> None:
        self.regex = re.compile(pattern)
        self._required = find_required_text(pattern)

    def find_lines(self, block: str) -> set[str]:
        """Return the lines of `block` that match the pattern.

        A substring search rules out most lines first, because it is tens of times faster than a regular expression.
        """
        cheapest = _choose_substrings(self._required, block)
        if cheapest is None or cheapest[0] > len(block) // 400:
            candidates = block.split("\n")
        else:
            candidates = [line for substring in cheapest[1] for line in _find_lines_with(substring, block)]
        if not candidates:
            return set()
        with self._limit_cpu_time():
            return set(filter(self.regex.search, candidates))

    @contextlib.contextmanager
    def _limit_cpu_time(self) -> Iterator[None]:
        def abort(*_: object) -> None:
            raise Aborted(
                f"the pattern /{self.regex.pattern}/ took more than {MAX_SEARCH_CPU_S:g} s of CPU time on one block of"
                " output; remove nested repetition such as (a+)+, and a leading .*"
            )

        signal.signal(signal.SIGVTALRM, abort)
        signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SEARCH_CPU_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _choose_substrings(required: str | RequiredText, block: str) -> tuple[int, list[str]] | None:
    """Return (occurrences in `block`, substrings) such that every match contains one of the substrings, or None."""
    if isinstance(required, str):
        # A search for one character is about ten times faster, and repetitive output lacks most capital letters.
        count = block.count(required) if all(map(block.__contains__, required)) else 0
        return count, [required] if count else []
    choices = []
    for part in required.parts:
        choice = _choose_substrings(part, block)
        if choice is None and required.any_part:
            return None
        if choice is not None:
            choices.append(choice)
            if choice[0] == 0 and not required.any_part:
                break
    if required.any_part:
        return sum(count for count, _ in choices), [substring for _, substrings in choices for substring in substrings]
    return min(choices, default=None)


def _find_lines_with(substring: str, block: str) -> Iterator[str]:
    end = 0
    while (index := block.find(substring, end)) >= 0:
        end = block.find("\n", index + 1)
        if end < 0:
            end = len(block)
        yield block[block.rfind("\n", 0, index) + 1 : end]
