"""An incrementally updated hash of what a set of accesses observes in a tree."""

import bisect
import stat
from collections import defaultdict
from collections.abc import Iterable

from failstop.crash_states.journal import ROOT_PATH, InodeVersion, get_parent_path, hash_values
from failstop.crash_states.tree import ReplayedTree
from failstop.model.file_watch import AccessKind, FileAccess

_METADATA_KINDS = frozenset({AccessKind.SIZE, AccessKind.CONTENT})  # an open file can be passed to fstat

type _TimedPath = tuple[int, str]  # an mtime and a path


class Fingerprint:
    def __init__(self, accesses: Iterable[FileAccess], tree: ReplayedTree) -> None:
        self.value = 0
        self._tree = tree
        self._kinds: dict[str, set[AccessKind]] = {}
        for access in accesses:
            self._kinds.setdefault(access.path, set()).add(access.kind)
            path = access.path
            while path := get_parent_path(path):
                self._kinds.setdefault(path, set()).add(AccessKind.EXISTENCE)
        self._path_hashes: dict[str, int] = {}
        # A job that selects the newest checkpoint compares files with files, or directories of one depth.
        self._mtime_orders: defaultdict[int | None, list[_TimedPath]] = defaultdict(list)
        self._ordered_paths: dict[str, tuple[list[_TimedPath], _TimedPath]] = {}

    def update_path(self, path: str) -> None:
        kinds = self._kinds.get(path, set())
        is_listed = AccessKind.LISTING in self._kinds.get(get_parent_path(path), ())
        if path == ROOT_PATH or not (kinds or is_listed):
            return
        version = self._tree.find_version(path)
        observations = self._list_observations(version, kinds, is_listed) if version else []
        path_hash = hash_values(path, observations) if observations else 0
        self.value ^= self._path_hashes.get(path, 0) ^ path_hash
        self._path_hashes[path] = path_hash
        if kinds & _METADATA_KINDS:
            self._update_mtime_order(path, version)

    def _list_observations(self, version: InodeVersion, kinds: set[AccessKind], is_listed: bool) -> list[object]:
        """An empty list means that the path cannot be distinguished from an absent one."""
        observations: list[object] = [version.kind] if is_listed else []
        links = self._tree.paths[version.inode_id]
        is_plain_file = version.kind == "file" and version.mode & stat.S_IWUSR and len(links) == 1
        if not kinds or (kinds == {AccessKind.OVERWRITE} and is_plain_file):
            return observations
        observations += [version.kind, version.target, version.mode & stat.S_IRWXU]
        if kinds & _METADATA_KINDS:
            observations.append(version.size)
        if AccessKind.CONTENT in kinds:
            observations.append(version.digest)
        if kinds & {AccessKind.CONTENT, AccessKind.OVERWRITE}:  # a write also changes the other hard links
            observations.append(sorted(links))
        return observations

    def _update_mtime_order(self, path: str, version: InodeVersion | None) -> None:
        if path in self._ordered_paths:
            order, timed_path = self._ordered_paths.pop(path)
            index = bisect.bisect_left(order, timed_path)
            self._toggle_neighbor_hashes(order, index)
            del order[index]
        if version:
            order = self._mtime_orders[path.count("/") if version.kind == "directory" else None]
            timed_path = (version.mtime_ns, path)
            index = bisect.bisect_left(order, timed_path)
            order.insert(index, timed_path)
            self._toggle_neighbor_hashes(order, index)
            self._ordered_paths[path] = order, timed_path

    def _toggle_neighbor_hashes(self, order: list[_TimedPath], index: int) -> None:
        """An order is hashed as the set of its adjacent pairs. Switch between those with and without `index`."""
        for older, newer in ((index - 1, index), (index, index + 1), (index - 1, index + 1)):
            if older >= 0 and newer < len(order):
                is_tie = order[older][0] == order[newer][0]
                self.value ^= hash_values(order[older][1], order[newer][1], is_tie)
