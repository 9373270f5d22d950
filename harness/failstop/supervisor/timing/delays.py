"""Attributes a job's lateness to waits for a CPU, along the chain of processes that each exit depended on.

The fair clock discounts every wait that may have delayed a job, so that a starved job is never reported as hung.
This is the opposite bound: it counts only the waits known to have delayed an exit, so that a late job never passes.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_FILTER_EXIT_LAG_S = 0.25  # a filter that exits this soon after a sibling was only waiting for the sibling's output
# A short command waits for a CPU at fork, exec and exit, so it waits longer than its CPU time predicts.
_SHORT_COMMAND_WAIT_FACTOR = 2


class Parentage(NamedTuple):
    child: int
    parent: int
    is_filter: bool = False  # the child reads a pipe on its standard input


@dataclass
class Activity:
    """What the job's processes did during one tick. The dictionaries are keyed by pid."""

    wait_s: dict[int, float] = field(default_factory=dict)  # the main thread's time on a run queue
    # CPU time of children too short-lived to be sampled. Its resolution is 10 ms, so an entry may be 0.
    unseen_child_cpu_s: dict[int, float] = field(default_factory=dict)
    started: list[Parentage] = field(default_factory=list)
    awaited: list[Parentage] = field(default_factory=list)  # exited by itself and reaped promptly; descendants first


@dataclass
class _Timeline:
    delay_s: float = 0.0
    latest_child_exit: float = 0.0  # when the last awaited child would have exited on an idle machine
    last_writer_exit: float = -math.inf  # the wall time at which the last child that is not a filter exited
    unseen_wait_s: float = 0.0  # estimated waits of unsampled children, not yet credited
    unseen_span_s: float = 0.0  # wall time in which those children ran, not yet credited


class DelayTracker:
    def __init__(self, start: float) -> None:
        self._wall = start
        self._timelines: defaultdict[int, _Timeline] = defaultdict(_Timeline)
        self._common_delay_s = 0.0

    def update(self, wall: float, activity: Activity, cpu_share: float, common_delay_s: float) -> None:
        """Add the delays in `activity`, which covers the tick that ends at `wall`.

        `cpu_share` is the fraction of a CPU that a new process would get. `common_delay_s` applies to all processes.
        """
        elapsed, self._wall = wall - self._wall, wall
        self._common_delay_s += common_delay_s
        for child, parent, _ in activity.started:
            self._timelines[child] = _Timeline(self._timelines[parent].delay_s)
        waits = dict(activity.wait_s)
        for pid, cpu_s in activity.unseen_child_cpu_s.items():
            timeline = self._timelines[pid]
            timeline.unseen_wait_s += _SHORT_COMMAND_WAIT_FACTOR * cpu_s * (1 / cpu_share - 1)
            timeline.unseen_span_s += elapsed - cpu_s - activity.wait_s.get(pid, 0.0)
            credit_s = max(0.0, min(timeline.unseen_wait_s, timeline.unseen_span_s))
            waits[pid] = waits.get(pid, 0.0) + credit_s
            timeline.unseen_wait_s -= credit_s
            timeline.unseen_span_s -= credit_s
        for _, parent, is_filter in activity.awaited:
            if not is_filter:
                self._timelines[parent].last_writer_exit = wall
        for child, parent, is_filter in activity.awaited:
            child_delay_s = self._timelines.pop(child, _Timeline()).delay_s + waits.pop(child, 0.0)
            timeline = self._timelines[parent]
            if not (is_filter and wall - timeline.last_writer_exit <= _MAX_FILTER_EXIT_LAG_S):
                timeline.latest_child_exit = max(timeline.latest_child_exit, wall - child_delay_s)
                timeline.delay_s = wall - timeline.latest_child_exit
        for pid, wait_s in waits.items():
            self._timelines[pid].delay_s += wait_s

    def get_delay(self, pid: int) -> float:
        return self._timelines[pid].delay_s + self._common_delay_s
