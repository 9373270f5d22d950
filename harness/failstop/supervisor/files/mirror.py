"""A model of the watched directory. It is updated from the file system, and writes the differences to a store."""

import hashlib
import itertools
import os
import stat
import sys
from collections import defaultdict
from dataclasses import dataclass, field

from failstop.crash_states.journal import (
    ROOT_PATH,
    EntryKind,
    Extent,
    InodeVersion,
    JournalRecord,
    get_parent_path,
    hash_values,
    join_path,
)
from failstop.crash_states.writer import StoreWriter
from failstop.model.file_watch import FileOperation
from failstop.supervisor.files.paths import PathResolver

WHOLE_FILE, NO_BYTES = range(sys.maxsize), range(0)

_BLOCK_BYTES, _CHUNK_BYTES = 1 << 15, 1 << 22
_UNKNOWN_MTIME = -1
_KINDS: dict[int, EntryKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


@dataclass(eq=False)
class Inode:
    id: int
    kind: EntryKind
    device: int = 0
    number: int = 0
    mode: int = 0
    size: int = 0
    mtime_ns: int = 0
    target: str = ""
    paths: set[str] = field(default_factory=set)
    block_hashes: dict[int, int] = field(default_factory=dict)  # by index; blocks of zeros have none
    content_hash: int = 0  # the XOR of `block_hashes`
    has_unobserved_writer: bool = False  # so a write's range does not limit what has changed in its blocks

    @property
    def digest(self) -> str:
        return f"{hash_values(self.kind, self.size, self.content_hash, self.target):032x}"

    def set_block_hash(self, index: int, block_hash: int) -> bool:
        """Return whether it has changed."""
        previous_hash = self.block_hashes.pop(index, 0)
        if block_hash:
            self.block_hashes[index] = block_hash
        self.content_hash ^= previous_hash ^ block_hash
        return previous_hash != block_hash


class DirectoryMirror:
    def __init__(self, resolver: PathResolver, writer: StoreWriter) -> None:
        self.has_unobserved_writer = False
        self._resolver, self._writer = resolver, writer
        self._inode_ids = itertools.count()
        self._entries: dict[str, Inode] = {}  # by path
        self._children: defaultdict[str, set[str]] = defaultdict(set)  # the paths in each directory
        self._inodes: dict[tuple[int, int], Inode] = {}  # by device and inode number
        self._path_hashes: dict[str, int] = {}
        self._state_hash = 0
        # The changes since the last commit.
        self._changed_paths: set[str] = set()
        self._changed_inodes: dict[Inode, list[Extent]] = {}
        self._unlinked_inodes: set[Inode] = set()
        root = self._entries[ROOT_PATH] = Inode(next(self._inode_ids), "directory")
        self._changed_paths.add(ROOT_PATH)
        self._changed_inodes[root] = []

    def find_inode(self, path: str) -> Inode | None:
        return self._entries.get(path)

    def update_path(self, path: str, written_range: range | None = None, is_scan: bool = False) -> None:
        """Read `written_range` of a file. If it is None, read the whole file if its size or mtime has changed.

        Only a scan descends into known directories, and looks for the changes of unobserved writers.
        """
        if path == ROOT_PATH:  # a job may remove and recreate it; a missing directory is recorded as an empty one
            self._update_children(path, is_scan)
            return
        parent = self._entries.get(get_parent_path(path))
        if not parent or parent.kind != "directory":
            self.update_path(get_parent_path(path))
            return
        status = self._resolver.read_status(path)
        inode = self._find_or_create_inode(status) if status else None
        if is_new_entry := inode is not self._entries.get(path):
            self._replace_entry(path, inode)
            self._update_parent(get_parent_path(path))
        if inode and status:
            if is_new_inode := inode.mtime_ns == _UNKNOWN_MTIME:
                written_range = None
            if is_scan or is_new_inode or written_range is not None or not self._may_change_unobserved(inode):
                self._update_inode(inode, path, status, written_range)
            if inode.kind == "directory" and (is_new_entry or is_scan):
                self._update_children(path, is_scan)

    def list_visible_changes(self) -> list[str]:
        """Return the paths whose uncommitted changes make a new crash state."""
        paths = self._changed_paths.union(*(inode.paths for inode in self._changed_inodes))
        return sorted(path for path in paths if self._hash_path(path) != self._path_hashes.get(path, 0))

    def commit_changes(self, operation: FileOperation | None) -> None:
        if not (self._changed_paths or self._changed_inodes):
            return
        for path in self.list_visible_changes():
            self._state_hash ^= self._path_hashes.pop(path, 0)
            if path_hash := self._hash_path(path):
                self._path_hashes[path] = path_hash
                self._state_hash ^= path_hash
        versions = tuple(_build_version(inode, extents) for inode, extents in self._changed_inodes.items())
        entries = {path: self._entries[path].id if path in self._entries else None for path in self._changed_paths}
        for inode in self._unlinked_inodes:  # only now, because a rename removes one entry before it adds another
            if not inode.paths and self._inodes.get((inode.device, inode.number)) is inode:
                del self._inodes[inode.device, inode.number]
        self._changed_paths, self._changed_inodes, self._unlinked_inodes = set(), {}, set()
        digest = f"{self._state_hash:032x}"
        self._writer.append_record(
            JournalRecord(digest=digest, operation=operation, versions=versions, entries=entries)
        )

    def _may_change_unobserved(self, inode: Inode) -> bool:
        return inode.kind == "file" and (inode.has_unobserved_writer or self.has_unobserved_writer)

    def _hash_path(self, path: str) -> int:
        inode = self._entries.get(path)
        return hash_values(path, inode.mode, inode.digest) if inode and path != ROOT_PATH else 0

    def _find_or_create_inode(self, status: os.stat_result) -> Inode | None:
        if not (kind := _KINDS.get(stat.S_IFMT(status.st_mode))):
            return None  # a named pipe, a socket or a device has no content that could outlive the job
        key = status.st_dev, status.st_ino
        if key not in self._inodes or self._inodes[key].kind != kind:
            self._inodes[key] = Inode(next(self._inode_ids), kind, *key, mtime_ns=_UNKNOWN_MTIME)
        return self._inodes[key]

    def _replace_entry(self, path: str, inode: Inode | None) -> None:
        for child_path in list(self._children.get(path, ())):
            self._replace_entry(child_path, None)
        self._children.pop(path, None)
        self._changed_paths.add(path)
        if previous := self._entries.pop(path, None):
            previous.paths.remove(path)
            self._unlinked_inodes.add(previous)
            self._children[get_parent_path(path)].remove(path)
        if inode:
            self._entries[path] = inode
            inode.paths.add(path)
            self._children[get_parent_path(path)].add(path)

    def _update_parent(self, path: str) -> None:
        if path != ROOT_PATH and (status := self._resolver.read_status(path)):
            self._update_inode(self._entries[path], path, status, None)

    def _update_children(self, path: str, is_scan: bool) -> None:
        paths = self._children[path] | {join_path(path, name) for name in self._resolver.list_names(path)}
        for child_path in sorted(paths):
            self.update_path(child_path, is_scan=is_scan)

    def _update_inode(self, inode: Inode, path: str, status: os.stat_result, written_range: range | None) -> None:
        size, mode = status.st_size if inode.kind == "file" else 0, stat.S_IMODE(status.st_mode)
        is_modified = (size, status.st_mtime_ns) != (inode.size, inode.mtime_ns)
        if is_modified or mode != inode.mode:
            self._changed_inodes.setdefault(inode, [])
        if written_range is None:
            written_range = WHOLE_FILE if is_modified else NO_BYTES
        previous_size = inode.size
        inode.size, inode.mode, inode.mtime_ns = size, mode, status.st_mtime_ns
        if inode.kind == "symlink" and is_modified:
            inode.target = os.readlink(self._resolver.get_absolute_path(path))
        if size < previous_size:
            for index in [index for index in inode.block_hashes if index * _BLOCK_BYTES >= size]:
                inode.set_block_hash(index, 0)
        written_range = range(written_range.start, min(written_range.stop, size))
        if written_range:
            self._read_blocks(inode, path, written_range, written_range)
        if 0 < size < previous_size:  # the hash of the last block has to exclude the bytes that were cut off
            self._read_blocks(inode, path, range(size - 1, size), NO_BYTES)

    def _read_blocks(self, inode: Inode, path: str, read_range: range, stored_range: range) -> None:
        """Hash the blocks that overlap `read_range`. Of those that have changed, store the part in `stored_range`."""
        if self._may_change_unobserved(inode):
            stored_range = WHOLE_FILE
        start = read_range.start - read_range.start % _BLOCK_BYTES
        stop = min(inode.size, read_range.stop + -read_range.stop % _BLOCK_BYTES)
        with open(self._resolver.get_absolute_path(path), "rb", buffering=0) as file:
            for chunk_offset in range(start, stop, _CHUNK_BYTES):
                chunk = os.pread(file.fileno(), min(_CHUNK_BYTES, stop - chunk_offset), chunk_offset)
                self._writer.check_free_space(len(chunk))
                for offset in range(chunk_offset, chunk_offset + len(chunk), _BLOCK_BYTES):
                    block = chunk[offset - chunk_offset : offset - chunk_offset + _BLOCK_BYTES]
                    if inode.set_block_hash(offset // _BLOCK_BYTES, _hash_block(offset, block)):
                        first = max(offset, stored_range.start)
                        self._store_bytes(inode, first, block[first - offset : max(0, stored_range.stop - offset)])

    def _store_bytes(self, inode: Inode, file_offset: int, data: bytes) -> None:
        extents = self._changed_inodes.setdefault(inode, [])
        if not data:
            return
        extent = self._writer.append_extent(file_offset, data)
        if extents and _are_adjacent(extents[-1], extent):
            last = extents.pop()
            extent = Extent(last.file_offset, last.length + extent.length, last.data_offset)
        extents.append(extent)


def _are_adjacent(first: Extent, second: Extent) -> bool:
    return second.file_offset - first.file_offset == second.data_offset - first.data_offset == first.length


def _hash_block(offset: int, block: bytes) -> int:
    """Trailing zeros are ignored, so that extending a file changes no hash and a hole is never stored."""
    if not (content := block.rstrip(b"\0")):
        return 0
    hasher = hashlib.sha256(offset.to_bytes(8))
    hasher.update(content)
    return int.from_bytes(hasher.digest()[:16])


def _build_version(inode: Inode, extents: list[Extent]) -> InodeVersion:
    return InodeVersion(
        inode_id=inode.id,
        kind=inode.kind,
        mode=inode.mode,
        mtime_ns=inode.mtime_ns,
        size=inode.size,
        digest=inode.digest,
        target=inode.target,
        extents=tuple(extents),
    )
