"""Provides the stacks of a recording's operations within a time budget. Reading one takes tens of milliseconds."""

import re
import time

from failstop.model.file_watch import FileOperation
from failstop.model.frames import Stack
from failstop.supervisor.files.operations import OperationKey, get_operation_key
from failstop.supervisor.files.watcher import WatchContext

_INITIAL_BUDGET_S, _BUDGET_FRACTION = 0.15, 0.04  # the fraction is of the job's wall time
_NUMBER = re.compile(r"\d+")


class StackCache:
    def __init__(self, context: WatchContext) -> None:
        self._context, self._start_time, self._spent_s = context, time.monotonic(), 0.0
        self._stacks: dict[OperationKey, Stack] = {}

    def get_stack(self, operation: FileOperation, tid: int) -> Stack:
        """Calls whose paths differ only in numbers share a stack. A file's writes get that of its creation."""
        call, rank, pattern = get_operation_key(operation)
        pattern = _NUMBER.sub("0", pattern)
        key = ("create" if call == "write" else call, rank, pattern)
        start_time = time.monotonic()
        has_budget = self._spent_s < _INITIAL_BUDGET_S + _BUDGET_FRACTION * (start_time - self._start_time)
        if key not in self._stacks and has_budget:
            self._stacks[key] = self._context.read_stack(tid)
            self._spent_s += time.monotonic() - start_time
        return self._stacks.get(key, ())
