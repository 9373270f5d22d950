"""Derives what a restart has observed of the directory's initial state from its system calls.

Files and directories are identified by inode, so a read is attributed to the path that its file had at the start,
whatever was renamed since. An entry that the restart has created or replaced is no longer part of the initial state.
"""

import os
import stat
from collections import defaultdict

from failstop.crash_states.journal import ROOT_PATH, get_parent_path, join_path
from failstop.model.file_watch import AccessKind, FileAccess
from failstop.supervisor.files.calls import FileCall
from failstop.supervisor.files.paths import PathResolver, ResolvedPath
from failstop.supervisor.files.signatures import CallKind

_INODE_ACCESSES = {
    CallKind.STAT: AccessKind.SIZE,
    CallKind.LIST: AccessKind.LISTING,
    CallKind.RMDIR: AccessKind.LISTING,
    CallKind.EXECUTE: AccessKind.CONTENT,
    CallKind.TRUNCATE: AccessKind.CONTENT,
}

type _InodeKey = tuple[int, int]


class AccessLog:
    """It is not thread-safe."""

    def __init__(self, resolver: PathResolver) -> None:
        self.accesses: dict[FileAccess, None] = {}  # an ordered set
        self._resolver = resolver
        self._initial_paths: defaultdict[_InodeKey, list[str]] = defaultdict(list)
        for path, status in resolver.walk_tree(ROOT_PATH):
            self._initial_paths[_get_inode_key(status)].append(path)
        self._replaced_paths: set[str] = set()  # initial paths at which the restart has had an entry of its own
        self._removal: tuple[str, _InodeKey] | None = None  # the last inode that a call may have deleted

    def observe_call(self, call: FileCall) -> None:
        """Call it while `call` is paused."""
        self._confirm_removal()
        target = call.target.relative
        if call.source:
            self._observe_move(call, call.source)
        elif call.kind is CallKind.OPEN:
            self._observe_open(call)
        else:
            self._observe_lookups(call.target, AccessKind.EXISTENCE)
            if call.kind in _INODE_ACCESSES:
                self._observe_inode(target, _INODE_ACCESSES[call.kind])
        is_removal = call.kind in (CallKind.UNLINK, CallKind.RMDIR) or (call.kind is CallKind.RENAME and not call.flags)
        status = self._read_status(target) if is_removal else None
        if target and status and (status.st_nlink == 1 or stat.S_ISDIR(status.st_mode)):
            self._removal = target, _get_inode_key(status)

    def _observe_open(self, call: FileCall) -> None:
        flags, path = call.flags, call.target.relative
        if flags & os.O_PATH:  # it disables the flags below, and still allows fstat, or an open through /proc
            flags = 0
        is_overwrite = flags & (os.O_CREAT | os.O_TRUNC | os.O_EXCL) == os.O_CREAT | os.O_TRUNC
        self._observe_lookups(call.target, AccessKind.OVERWRITE if is_overwrite else AccessKind.EXISTENCE)
        status = self._read_status(path)
        if not status or (flags & os.O_CREAT and flags & os.O_EXCL) or flags & os.O_TMPFILE == os.O_TMPFILE:
            return
        if flags & os.O_TRUNC and stat.S_ISREG(status.st_mode) and os.access(call.target.absolute, os.R_OK | os.W_OK):
            if status.st_nlink > 1:
                self._observe_inode(path, AccessKind.OVERWRITE)
            self._initial_paths.pop(_get_inode_key(status), None)
        else:
            self._observe_inode(path, AccessKind.CONTENT)

    def _observe_move(self, call: FileCall, source: ResolvedPath) -> None:
        self._observe_lookups(source, AccessKind.EXISTENCE)
        is_plain_rename = call.kind is CallKind.RENAME and not call.flags
        is_directory = os.path.isdir(source.absolute) and not os.path.islink(source.absolute)
        is_overwrite = is_plain_rename and not is_directory
        self._observe_lookups(call.target, AccessKind.OVERWRITE if is_overwrite else AccessKind.EXISTENCE)
        if is_plain_rename and is_directory:  # it can replace only an empty directory
            self._observe_inode(call.target.relative, AccessKind.LISTING)
        if len(call.paths) == 1 and (source.relative is not None or not is_plain_rename):
            # What leaves the directory can then be read without being observed.
            for path, status in self._resolver.walk_tree(call.paths[0]):
                self._observe_inode(path, AccessKind.CONTENT)
                if stat.S_ISDIR(status.st_mode):
                    self._observe_inode(path, AccessKind.LISTING)

    def _observe_lookups(self, path: ResolvedPath, last_kind: AccessKind) -> None:
        for index, lookup in enumerate(path.lookups, 1):
            is_last = index == len(path.lookups) and lookup == path.relative
            self._observe_entry(lookup, last_kind if is_last else AccessKind.EXISTENCE)

    def _observe_entry(self, path: str, kind: AccessKind) -> None:
        for parent_path in self._list_initial_paths(get_parent_path(path)):
            initial_path = join_path(parent_path, path.rpartition("/")[2])
            if self._read_status(path) and initial_path not in self._list_initial_paths(path):
                self._replaced_paths.add(initial_path)
            if initial_path not in self._replaced_paths:
                self.accesses[FileAccess(kind, initial_path)] = None

    def _observe_inode(self, path: str | None, kind: AccessKind) -> None:
        for initial_path in self._list_initial_paths(path):
            if initial_path != ROOT_PATH or kind is AccessKind.LISTING:
                self.accesses[FileAccess(kind, initial_path)] = None

    def _confirm_removal(self) -> None:
        """Forget a deleted inode, because the file system reuses its number for the restart's own files."""
        if self._removal:
            path, key = self._removal
            if not (status := self._read_status(path)) or _get_inode_key(status) != key:
                self._initial_paths.pop(key, None)
        self._removal = None

    def _list_initial_paths(self, path: str | None) -> list[str]:
        status = self._read_status(path)
        return self._initial_paths.get(_get_inode_key(status), []) if status else []

    def _read_status(self, path: str | None) -> os.stat_result | None:
        return None if path is None else self._resolver.read_status(path)


def _get_inode_key(status: os.stat_result) -> _InodeKey:
    return status.st_dev, status.st_ino
