"""The directory tree that results from replaying journal records."""

from collections import defaultdict

from failstop.crash_states.journal import InodeVersion, JournalRecord


class ReplayedTree:
    def __init__(self) -> None:
        self.inode_ids: dict[str, int] = {}  # by path
        self.paths: defaultdict[int, set[str]] = defaultdict(set)  # by inode id
        self.histories: defaultdict[int, list[InodeVersion]] = defaultdict(list)  # by inode id, oldest first
        self.total_bytes = 0

    def find_version(self, path: str) -> InodeVersion | None:
        inode_id = self.inode_ids.get(path)
        return None if inode_id is None else self.histories[inode_id][-1]

    def apply_record(self, record: JournalRecord) -> set[str]:
        """Return the paths whose entry, inode or link count has changed."""
        inode_ids = {version.inode_id for version in record.versions}
        for path, new_id in record.entries.items():
            inode_ids.update(inode_id for inode_id in (self.inode_ids.get(path), new_id) if inode_id is not None)
        self.total_bytes -= self._sum_linked_sizes(inode_ids)
        for version in record.versions:
            self.histories[version.inode_id].append(version)
        for path, new_id in record.entries.items():
            if (old_id := self.inode_ids.pop(path, None)) is not None:
                self.paths[old_id].remove(path)
            if new_id is not None:
                self.inode_ids[path] = new_id
                self.paths[new_id].add(path)
        self.total_bytes += self._sum_linked_sizes(inode_ids)
        return set(record.entries).union(*(self.paths[inode_id] for inode_id in inode_ids))

    def _sum_linked_sizes(self, inode_ids: set[int]) -> int:
        return sum(self.histories[inode_id][-1].size for inode_id in inode_ids if self.paths[inode_id])
