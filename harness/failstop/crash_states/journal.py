"""The format of a store: a journal of changes, and one data file with every extent that the job has written."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from failstop.model.file_watch import FileOperation

JOURNAL_NAME, DATA_NAME = "journal.jsonl", "extents.bin"
ROOT_PATH = ""

type EntryKind = Literal["file", "directory", "symlink"]


class Extent(Struct, frozen=True, array_like=True):
    file_offset: int
    length: int
    data_offset: int


class InodeVersion(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A file's content is that of its previous version, resized to `size` and overwritten with `extents`."""

    inode_id: int  # unique within a store, unlike an inode number
    kind: EntryKind
    mode: int
    mtime_ns: int
    size: int = 0
    digest: str = ""
    target: str = ""  # of a symbolic link
    extents: tuple[Extent, ...] = ()


class JournalRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The changes of one operation. If `digest` equals the previous record's, they amend that state."""

    digest: str
    operation: FileOperation | None = None
    stack_id: int = 0  # only the first record with each id has the stack in its `operation`
    versions: tuple[InodeVersion, ...] = ()
    entries: dict[str, int | None] = {}  # the inode id of each path that has changed; None if it was removed


def encode_record(record: JournalRecord) -> bytes:
    # Unlike msgspec's encoder, the json module accepts the surrogates of a file name that is not UTF-8.
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode() + b"\n"


def read_records(store_directory: Path) -> Iterator[JournalRecord]:
    with (store_directory / JOURNAL_NAME).open("rb") as journal:
        for line in journal:
            yield msgspec.convert(json.loads(line), JournalRecord)


def hash_values(*values: object) -> int:
    """Return a 128-bit hash. The XOR of such hashes identifies a set, and can be updated in constant time."""
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=16).digest())


def get_parent_path(path: str) -> str:
    return path.rpartition("/")[0]


def join_path(parent_path: str, name: str) -> str:
    return f"{parent_path}/{name}" if parent_path else name
