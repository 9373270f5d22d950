"""The deadlines of a run. This module reads no clock: the caller passes in every instant."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from failstop.model.job_spec import get_wall_clock_cap
from failstop.model.record import Overrun, StopReason
from failstop.supervisor.timing.delays import Activity, DelayTracker


class Instant(NamedTuple):
    wall: float
    fair: float


LAUNCH = Instant(0.0, 0.0)


class DeadlineName(StrEnum):
    """The name of the option that sets a deadline."""

    WITHIN = "within"
    TIMEOUT = "timeout"
    STALL = "stall"
    STARTUP = "startup"
    SETTLE = "settle"


_STOP_REASONS = {
    DeadlineName.WITHIN: StopReason.DEADLINE,
    DeadlineName.TIMEOUT: StopReason.TIMEOUT,
    DeadlineName.STALL: StopReason.STALLED,
    DeadlineName.STARTUP: StopReason.STARTUP_LIMIT,
    DeadlineName.SETTLE: StopReason.EXITED,
}


@dataclass(frozen=True)
class _Deadline:
    start: Instant
    seconds: float
    delays: DelayTracker

    def get_seconds_left(self, now: Instant) -> float:
        return self.start.fair + self.seconds - now.fair


class Deadlines:
    """The active deadlines. Each is measured on the fair clock, and capped on the wall clock."""

    def __init__(self) -> None:
        self.overruns: dict[DeadlineName, Overrun] = {}  # per deadline, the one with the most unexplained time
        self._active: dict[DeadlineName, _Deadline] = {}

    def start(self, name: DeadlineName, instant: Instant, seconds: float) -> None:
        self._active[name] = _Deadline(instant, seconds, DelayTracker(instant.wall))

    def cancel(self, name: DeadlineName) -> None:
        self._active.pop(name, None)

    def update(self, wall: float, activity: Activity, cpu_share: float, common_delay_s: float) -> None:
        for deadline in self._active.values():
            deadline.delays.update(wall, activity, cpu_share, common_delay_s)

    def mark_met(
        self, name: DeadlineName, times: Mapping[int, float], *, by_any: bool = False, lag_s: float = 0.0
    ) -> None:
        """End the deadline `name`, and record an overrun if it was met late on the wall clock.

        `times` has the wall time at which each pid met it. All must meet it, or with `by_any` at least one.
        `lag_s` is the maximum delay with which the supervisor observed those times.
        """
        if not (deadline := self._active.pop(name, None)):
            return
        overruns = []
        for pid, wall in times.items():
            if (wall_s := wall - deadline.start.wall) > deadline.seconds:
                delay_s = min(wall_s, deadline.delays.get_delay(pid) + lag_s)
                overruns.append(Overrun(str(name), deadline.seconds, wall_s, delay_s))
        if overruns:
            overrun = (
                min(overruns, key=_get_unexplained_seconds) if by_any else max(overruns, key=_get_unexplained_seconds)
            )
            self.overruns[name] = max(self.overruns.get(name, overrun), overrun, key=_get_unexplained_seconds)

    def get_seconds_left(self, now: Instant) -> float | None:
        return min((deadline.get_seconds_left(now) for deadline in self._active.values()), default=None)

    def find_expired(self, now: Instant) -> StopReason | None:
        for name in DeadlineName:
            if deadline := self._active.get(name):
                if deadline.get_seconds_left(now) <= 0:
                    return _STOP_REASONS[name]
                if now.wall - deadline.start.wall >= get_wall_clock_cap(deadline.seconds):
                    return StopReason.STARVED
        return None


def _get_unexplained_seconds(overrun: Overrun) -> float:
    return overrun.wall_s - overrun.delay_s
