"""An entry of a list of known failures."""

import re
from collections.abc import Iterable

from msgspec import Struct

from failstop.model.cases import MIN_RATE
from failstop.model.contracts import Finding
from failstop.model.errors import UsageError
from failstop.model.text import suggest_choice

DID_NOT_INSTALL = "did not install"
_SHOWN_VALUES = [*map(str, Finding), DID_NOT_INSTALL, "error"]


class KnownFailure(Struct, frozen=True, forbid_unknown_fields=True):
    runs: tuple[str, ...]  # ids, in which * stands for any text; with no @, on every track
    shows: tuple[str, ...]  # exactly these findings; or "did not install", or "error"
    reason: str
    rate: float = 1.0  # for a race, the minimum fraction of runs that show it; 0 if it need not occur

    def __post_init__(self) -> None:
        if not (self.runs and self.shows and self.reason.strip()):
            raise UsageError("runs, shows and reason must not be empty")
        if self.rate and not MIN_RATE <= self.rate <= 1:
            raise UsageError(f"rate must be from {MIN_RATE} to 1, or 0 for a race that is rarer")
        for value in self.shows:
            if value not in _SHOWN_VALUES:
                raise UsageError(f"a run cannot show '{value}'; {suggest_choice(value, _SHOWN_VALUES)}")

    def matches_run(self, run_id: str) -> bool:
        return any(
            re.fullmatch(re.escape(run).replace(r"\*", ".*"), run_id if "@" in run else run_id.partition("@")[0])
            for run in map(str.strip, self.runs)
        )


def find_known_reason(
    known_failures: Iterable[KnownFailure], run_id: str, shown: list[str], unchecked: list[str]
) -> str | None:
    for failure in known_failures:
        if set(failure.shows).difference(unchecked) == set(shown) and failure.matches_run(run_id):
            return failure.reason
    return None
