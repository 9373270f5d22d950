"""Describes each failing window, and confirms it with a real SIGKILL."""

from copy import replace
from dataclasses import dataclass
from pathlib import Path

from failstop.analysis.resume.operations import describe_window
from failstop.crash_states.store import CrashStateStore
from failstop.model.contracts import Finding
from failstop.model.frames import Stack
from failstop.model.results import Result
from failstop.model.resume import Confirmation, Window
from failstop.runner.resume.evidence import Reference
from failstop.runner.resume.launches import ResumeLauncher
from failstop.runner.resume.restarts import RestartResults
from failstop.runner.resume.timeline import StateRange, Timeline, get_work

_MAX_ERROR_COUNT, _MAX_ERROR_LENGTH = 4, 400


def build_window(store: CrashStateStore, failing: StateRange, restarts: RestartResults) -> Window:
    first, last = store.states[failing.indexes[0]], store.states[failing.indexes[-1]]
    after_closing = store.states[last.index + 1].next_operation if last.next_operation else None
    results = [restarts.by_state[index] for index in failing.tested_indexes]
    return Window(
        findings=failing.findings,
        first_index=first.index,
        last_index=last.index,
        description=describe_window(first.operation, last.next_operation, after_closing),
        stack=_find_writer_stack(store, first.index),
        errors=tuple(dict.fromkeys(map(_describe_error, results)))[:_MAX_ERROR_COUNT],
        run_id=results[0].id,
    )


@dataclass(frozen=True)
class WindowConfirmer:
    """Its runs are one at a time and use no restored state, so they share no artefact with the other restarts."""

    launcher: ResumeLauncher
    reference: Reference
    timeline: Timeline
    restarts: RestartResults

    def confirm_window(self, window: Window, failing: StateRange) -> Window:
        index = next((index for index in failing.tested_indexes if index in failing.indexes), failing.indexes[0])
        operation = self.reference.store.states[index].next_operation
        try:
            killed = self.launcher.run_until_killed(operation, f"kill-{index}").record
            activity = killed.file_activity if killed else None
            if not (killed and activity and (activity.was_killed if operation else killed.has_succeeded)):
                return replace(window, confirmation=Confirmation.MISSED)
            # The recording takes a stack only as often as its cost allows.
            stack = window.stack or activity.kill_stack
            return replace(window, confirmation=self._restart_after_kill(index, failing), stack=stack)
        finally:
            self.launcher.empty_job_directory()

    def _restart_after_kill(self, index: int, failing: StateRange) -> Confirmation:
        killed_sizes = _list_file_sizes(self.launcher.job_directory)
        result = self.launcher.restart_after_kill(f"after-kill-{index}")
        if not result.judged:
            return Confirmation.MISSED
        result = self.restarts.judge_restart(result, self.reference.describe_restart(result, index))
        regression = self.timeline.regressions.get(index)
        is_lost = regression and self.timeline.is_more_work(get_work(result), regression.work)
        if is_lost or not set(failing.findings).isdisjoint(result.findings):
            return Confirmation.CONFIRMED
        # Random names differ between two runs, so the states are compared by the sizes of their files.
        entries = self.reference.store.list_entries(index).values()
        recorded_sizes = sorted(entry.size if entry.kind == "file" else -1 for entry in entries)
        return Confirmation.REFUTED if killed_sizes == recorded_sizes else Confirmation.MISSED


def _list_file_sizes(directory: Path) -> list[int]:
    """Return them in order, with -1 for each directory and symbolic link."""
    paths = (parent / name for parent, directories, files in directory.walk() for name in (*directories, *files))
    return sorted(path.stat().st_size if path.is_file(follow_symlinks=False) else -1 for path in paths)


def _find_writer_stack(store: CrashStateStore, index: int) -> Stack:
    """A write that continues a file has no stack of its own."""
    opening = store.states[index].operation
    for state in reversed(store.states[: index + 1]):
        if opening and state.operation and state.operation.path == opening.path and state.operation.stack:
            return state.operation.stack
    return ()


def _describe_error(result: Result) -> str:
    if Finding.RESUME_FAILED in result.findings and (cause := result.root_cause):
        is_explained = cause.exception or cause.pid is not None
        error = cause.exception or (cause.description if is_explained else result.details[0].partition(": ")[2])
        location = f", at {cause.frame.location}" if cause.exception and cause.frame else ""
        return f"{error[:_MAX_ERROR_LENGTH]}{location}"
    return "; ".join(detail.partition(": ")[2] for detail in result.details[: len(result.findings)])
