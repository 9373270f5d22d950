"""Reads the crash states that a run with WatchMode.RECORD has stored."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from copy import replace
from pathlib import Path

from msgspec import Struct

from failstop.crash_states.fingerprints import Fingerprint
from failstop.crash_states.journal import DATA_NAME, ROOT_PATH, EntryKind, JournalRecord, read_records
from failstop.crash_states.restore import restore_tree
from failstop.crash_states.tree import ReplayedTree
from failstop.model.file_watch import FileAccess, FileOperation
from failstop.model.frames import Stack


class FileEntry(Struct, frozen=True):
    kind: EntryKind
    size: int  # 0 unless it is a file
    digest: str  # equal for equal content, however it was written


class CrashState(Struct, frozen=True):
    index: int
    digest: str  # of the paths, types, modes and contents; not of the times
    operation: FileOperation | None  # the call that produced it; None for the initial state
    next_operation: FileOperation | None  # the call that ends it; None for the final state


class CrashStateStore:
    """All methods are thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.states: list[CrashState] = []  # consecutive states differ
        self.max_state_bytes = 0
        self._directory = directory
        self._records: list[list[JournalRecord]] = []  # by state index
        self._load_journal()
        # `list_entries` continues from its last state, so that a pass over the timeline replays it once.
        self._cursor_lock, self._cursor_tree, self._cursor_index = threading.Lock(), ReplayedTree(), 0

    def list_entries(self, index: int) -> Mapping[str, FileEntry]:
        """Return the entries of the state `index` by their relative paths."""
        end_index = self.states[index].index + 1
        with self._cursor_lock:
            if end_index < self._cursor_index:
                self._cursor_tree, self._cursor_index = ReplayedTree(), 0
            tree = self._cursor_tree
            self._replay_states(tree, self._cursor_index, end_index)
            self._cursor_index = end_index
            versions = {path: tree.histories[inode_id][-1] for path, inode_id in tree.inode_ids.items()}
        del versions[ROOT_PATH]
        return {path: FileEntry(version.kind, version.size, version.digest) for path, version in versions.items()}

    def restore_state(self, index: int, directory: Path) -> None:
        """Write the state `index`, with its modes, hard links and mtimes, into the empty `directory`."""
        tree = ReplayedTree()
        self._replay_states(tree, 0, self.states[index].index + 1)
        restore_tree(tree, self._directory / DATA_NAME, directory)

    def compute_fingerprints(self, accesses: Sequence[FileAccess]) -> list[Hashable]:
        """Return a value for each state. A restart that makes only `accesses` cannot tell equal ones apart."""
        tree = ReplayedTree()
        fingerprint = Fingerprint(accesses, tree)
        values: list[Hashable] = []
        for records in self._records:
            for record in records:
                for path in tree.apply_record(record):
                    fingerprint.update_path(path)
            values.append(fingerprint.value)
        return values

    def _replay_states(self, tree: ReplayedTree, start_index: int, end_index: int) -> None:
        for records in self._records[start_index:end_index]:
            for record in records:
                tree.apply_record(record)

    def _load_journal(self) -> None:
        tree = ReplayedTree()
        stacks: dict[int, Stack] = {}
        for record in read_records(self._directory):
            if operation := record.operation:
                operation = replace(operation, stack=stacks.setdefault(record.stack_id, operation.stack))
            if not self.states or record.digest != self.states[-1].digest:
                if self.states:
                    self.states[-1] = replace(self.states[-1], next_operation=operation)
                self.states.append(CrashState(len(self.states), record.digest, operation, None))
                self._records.append([])
            self._records[-1].append(record)
            tree.apply_record(record)
            self.max_state_bytes = max(self.max_state_bytes, tree.total_bytes)
