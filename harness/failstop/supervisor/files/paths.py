"""Resolves a path or a descriptor of another thread as the kernel is about to, relative to a watched directory."""

import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from failstop.crash_states.journal import ROOT_PATH, join_path

_MAX_SYMLINK_COUNT = 40
_MAX_CACHE_SIZE = 10_000
_DELETED_SUFFIX = " (deleted)"


class ResolvedPath(NamedTuple):
    absolute: str  # "" stands for "/"
    relative: str | None  # None if it is outside the directory
    lookups: tuple[str, ...] = ()  # the relative path of each entry that was looked up within the directory, in order
    is_unlinked: bool = False  # it is an open file that was deleted from the directory, or never had a name in it

    @property
    def touches_directory(self) -> bool:
        return self.relative is not None or bool(self.lookups) or self.is_unlinked


class PathResolver:
    def __init__(self, directory: str) -> None:
        self.directory = os.path.realpath(directory).rstrip("/")
        self._prefix = f"{self.directory}/"
        self._real_parents: dict[str, str] = {}  # existing directories whose resolution never enters the directory

    def clear_cache(self) -> None:
        self._real_parents.clear()

    def get_absolute_path(self, relative_path: str) -> str:
        return self._prefix + relative_path

    def read_status(self, relative_path: str) -> os.stat_result | None:
        try:
            return os.lstat(self._prefix + relative_path)
        except OSError:
            return None

    def walk_tree(self, relative_path: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yield `relative_path` and everything below it."""
        if not (status := self.read_status(relative_path)):
            return
        yield relative_path, status
        if stat.S_ISDIR(status.st_mode):
            for name in self.list_names(relative_path):
                yield from self.walk_tree(join_path(relative_path, name))

    def list_names(self, relative_path: str) -> list[str]:
        try:
            return os.listdir(self._prefix + relative_path)
        except FileNotFoundError, NotADirectoryError:
            return []

    def resolve_descriptor(self, tid: int, descriptor: int) -> ResolvedPath:
        link = f"/proc/{tid}/fd/{descriptor}"
        path = os.readlink(link)
        if not path.startswith("/"):  # a pipe, a socket or the like
            return ResolvedPath(link, None)
        relative_path = self._get_relative_path(path)
        is_deleted = path.endswith(_DELETED_SUFFIX)
        if relative_path is not None and not is_deleted:
            return ResolvedPath(path, relative_path)
        status = os.stat(link)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > (0 if is_deleted else 1):
            # The file has another hard link than the one that was opened, which may be within the directory.
            for other_path, other_status in self.walk_tree(ROOT_PATH):
                if os.path.samestat(status, other_status):
                    return ResolvedPath(self._prefix + other_path, other_path)
        return ResolvedPath(link, None, is_unlinked=relative_path is not None)

    def resolve_path(self, tid: int, absolute_path: str, follows_symlink: bool) -> ResolvedPath:
        parent, _, name = absolute_path.rpartition("/")
        lookups: list[str] = []
        if (real_parent := self._real_parents.get(parent)) is None:
            real_parent, uses_procfs = self._follow_components(tid, "", parent, True, lookups)
            if not (lookups or uses_procfs) and len(self._real_parents) < _MAX_CACHE_SIZE and os.path.isdir(parent):
                self._real_parents[parent] = real_parent
        path, _ = self._follow_components(tid, real_parent, name, follows_symlink, lookups)
        return ResolvedPath(path, self._get_relative_path(path), tuple(lookups))

    def _follow_components(
        self, tid: int, start: str, path: str, follows_symlink: bool, lookups: list[str]
    ) -> tuple[str, bool]:
        """Return the real path, and whether it led through /proc. Append to `lookups`."""
        current, names = start, path.split("/")[::-1]
        symlink_count, uses_procfs = 0, False
        while names:
            name = names.pop()
            if name in ("", "."):
                continue
            if name == "..":
                current = current.rpartition("/")[0]
                continue
            if current == "/proc":
                name, uses_procfs = str(tid) if name in ("self", "thread-self") else name, True
            parent, current = current, f"{current}/{name}"
            if current.startswith(self._prefix):
                lookups.append(current[len(self._prefix) :])
            if (names or follows_symlink) and symlink_count < _MAX_SYMLINK_COUNT:
                try:
                    target = os.readlink(current)
                except OSError:
                    continue
                symlink_count += 1
                current = "" if target.startswith("/") else parent
                names += target.split("/")[::-1]
        return current, uses_procfs

    def _get_relative_path(self, absolute_path: str) -> str | None:
        if absolute_path.startswith(self._prefix):
            return absolute_path[len(self._prefix) :]
        return ROOT_PATH if absolute_path == self.directory else None
