"""Writes a replayed tree to a directory."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from failstop.crash_states.journal import ROOT_PATH, Extent, InodeVersion
from failstop.crash_states.tree import ReplayedTree

_CTIME_ORDERING_TIMEOUT_S = 0.5
_MAX_CTIME_ORDERED_COUNT = 64


def restore_tree(tree: ReplayedTree, data_path: Path, directory: Path) -> None:
    first_paths: dict[int, Path] = {}  # by inode id
    with data_path.open("rb") as data:
        for relative_path, inode_id in sorted(tree.inode_ids.items()):
            if relative_path == ROOT_PATH:
                continue
            path, history = directory / relative_path, tree.histories[inode_id]
            if first_paths.setdefault(inode_id, path) != path:
                os.link(first_paths[inode_id], path, follow_symlinks=False)
            elif history[-1].kind == "directory":
                path.mkdir()
            elif history[-1].kind == "symlink":
                path.symlink_to(history[-1].target)
            else:
                _restore_file(history, data.fileno(), path)
    versions = {path: tree.histories[inode_id][-1] for inode_id, path in first_paths.items()}
    for path, version in reversed(versions.items()):  # children first, because a directory may become unsearchable
        if version.kind != "symlink":
            path.chmod(version.mode)
    _restore_times(versions)


def _restore_file(history: Sequence[InodeVersion], data_descriptor: int, path: Path) -> None:
    with path.open("xb", buffering=0) as file:
        file.truncate(history[-1].size)
        for extent in _list_live_extents(history):
            file.seek(extent.file_offset)
            offset, end_offset = extent.data_offset, extent.data_offset + extent.length
            while offset < end_offset:
                if not (byte_count := os.sendfile(file.fileno(), data_descriptor, offset, end_offset - offset)):
                    raise OSError(f"the store's data file ends at offset {offset}, within an extent of {path}")
                offset += byte_count


def _list_live_extents(history: Sequence[InodeVersion]) -> list[Extent]:
    """Return the extents in the order of writing, without the ranges that were later truncated or rewritten."""
    latest_extents: dict[tuple[int, int], Extent] = {}
    min_size = history[-1].size
    for version in reversed(history):
        if not (min_size := min(min_size, version.size)):
            break
        for extent in version.extents:
            if (length := min(extent.length, min_size - extent.file_offset)) > 0:
                clipped = Extent(extent.file_offset, length, extent.data_offset)
                latest_extents.setdefault((extent.file_offset, length), clipped)
    return list(reversed(latest_extents.values()))


def _restore_times(versions: dict[Path, InodeVersion]) -> None:
    """Set each mtime. A ctime cannot be set, so the newest inodes get ctimes in the order of their mtimes."""
    ordered_paths = sorted(versions, key=lambda path: versions[path].mtime_ns)
    deadline, previous_ctime_ns = time.monotonic() + _CTIME_ORDERING_TIMEOUT_S, 0
    for index, path in enumerate(ordered_paths):
        is_ctime_ordered = index >= len(ordered_paths) - _MAX_CTIME_ORDERED_COUNT
        while True:  # before Linux 6.13, a ctime advances only with the timer tick
            os.utime(path, ns=(versions[path].mtime_ns,) * 2, follow_symlinks=False)
            ctime_ns = path.lstat().st_ctime_ns
            if ctime_ns > previous_ctime_ns or not is_ctime_ordered or time.monotonic() > deadline:
                break
        previous_ctime_ns = ctime_ns
