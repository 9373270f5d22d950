"""Finds the saves of a job: consecutive crash states in which one new file or directory only grows."""

import itertools
import re
from collections.abc import Iterator, Sequence

from failstop.crash_states.store import CrashState
from failstop.model.file_watch import FileOperation


def find_saves(states: Sequence[CrashState]) -> dict[int, range]:
    """Return the save of each state that is in one. A file within a new directory belongs to that directory's."""
    saves = (*_list_file_saves(states), *_list_directory_saves(states))
    return {index: save for save in saves for index in save}


def get_path_shape(operation: FileOperation) -> str:
    """Return the path without its numbers and random parts."""
    return re.sub(r"\d+", "0", operation.path_pattern or operation.path)


def _list_file_saves(states: Sequence[CrashState]) -> Iterator[range]:
    def get_written_path(state: CrashState) -> str | None:
        operation = state.next_operation
        return operation.path if operation and operation.call == "write" else None

    for path, group in itertools.groupby(states, get_written_path):
        if path is not None:
            indexes = [state.index for state in group]
            yield range(indexes[0], indexes[-1] + 1)


def _list_directory_saves(states: Sequence[CrashState]) -> Iterator[range]:
    for state in states:
        if state.operation and state.operation.call == "mkdir":
            yield range(state.index, _find_end_of_growth(states, state.index, f"{state.operation.path}/"))


def _find_end_of_growth(states: Sequence[CrashState], start: int, prefix: str) -> int:
    """A directory that gets a file of the same shape from the same rank again holds several checkpoints."""
    started_files: set[tuple[int | None, str]] = set()
    written_paths: set[str] = set()
    for index in range(start + 1, len(states)):
        operation = states[index].operation
        assert operation
        key = operation.rank, get_path_shape(operation)
        is_new_file = operation.call in ("create", "rename") and key not in started_files
        is_growth = operation.call == "write" or (operation.call == "truncate" and operation.path not in written_paths)
        if not (operation.path.startswith(prefix) and (is_new_file or is_growth)):
            return index
        if is_new_file:
            started_files.add(key)
        else:
            written_paths.add(operation.path)
    return len(states)
