"""Runs jobs under a FileWatch, for the tests of crash states."""

import itertools
import os
import stat
import textwrap
from copy import replace
from pathlib import Path

from failstop.crash_states.store import CrashStateStore
from failstop.model.file_watch import FileWatch, WatchMode
from failstop.model.record import StopReason
from failstop.model.user_job import UserJob
from failstop.workflows.user_job import build_user_spec
from support import read_log


class WatchedRuns:
    """Each command gets the output directory as its last argument. A string is a shell script that starts in it."""

    def __init__(self, session, tmp_path):
        self.directory = tmp_path / "output"
        self._session, self._tmp_path, self._numbers = session, tmp_path, itertools.count()

    def create_directory(self):
        directory = self._tmp_path / f"directory{next(self._numbers)}"
        directory.mkdir()
        return directory

    def run_job(self, command, watch, **options):
        if isinstance(command, str):
            command = ["sh", "-ec", f'cd "$0"\n{textwrap.dedent(command)}']
        job = UserJob([*command, "{output_directory}"], cwd=self._tmp_path, **options)
        spec = build_user_spec(job, self._session.redactor)
        self.result = self._session.run_spec(replace(spec, job=replace(spec.job, file_watch=watch, preload_group="")))
        return self.result.record

    def build_watch(self, mode, **fields):
        """Also replace the output directory with an empty one."""
        if self.directory.exists():
            self.directory.rename(self.create_directory())
        self.directory.mkdir()
        return FileWatch(mode=mode, directory=str(self.directory), **fields)

    def record_states(self, command, **options):
        store_directory = self.create_directory()
        watch = self.build_watch(WatchMode.RECORD, store_directory=str(store_directory))
        self.activity = self._require_success(self.run_job(command, watch, **options))
        store = CrashStateStore(store_directory)
        assert self.read_state(store, -1) == read_tree(self.directory)
        return store

    def restart_job(self, command, store, index, is_mounted=False, **options):
        self.backing_directory = self.create_directory() if is_mounted else None
        watch = self.build_watch(
            WatchMode.RESTART, backing_directory=str(self.backing_directory) if is_mounted else None
        )
        store.restore_state(index, self.backing_directory or self.directory)
        return self._require_success(self.run_job(command, watch, **options))

    def kill_job(self, command, operation, **options):
        record = self.run_job(command, self.build_watch(WatchMode.KILL, kill_before=operation), **options)
        assert record.ending is StopReason.EXITED, record.problem
        return record

    def read_state(self, store, index):
        directory = self.create_directory()
        store.restore_state(index, directory)
        return read_tree(directory)

    def list_contents(self, store):
        """Return the content of each path, for each state."""
        trees = (self.read_state(store, state.index) for state in store.states)
        return [{path: entry[0] for path, entry in tree.items()} for tree in trees]

    def _require_success(self, record):
        assert record.has_succeeded, record.problem or read_log(self.result, record.streams[-1].name)
        return record.file_activity


def read_tree(directory):
    """Return the content, mode and link count of each path. A directory has no content, and a symlink its target."""
    tree = {}
    for parent, directory_names, file_names in os.walk(directory):
        for path in (Path(parent, name) for name in directory_names + file_names):
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                tree[str(path.relative_to(directory))] = None, status.st_mode, 0
            else:
                content = os.readlink(path) if path.is_symlink() else path.read_bytes()
                tree[str(path.relative_to(directory))] = content, status.st_mode, status.st_nlink
    return tree


def list_operations(store):
    return [f"{state.operation.call} {state.operation.path}" for state in store.states[1:]]
