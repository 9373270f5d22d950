"""The table of file system calls: what each one does, and which of its arguments say where."""

import mmap
import os
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from failstop.supervisor.linux.seccomp import FOREIGN_CALL, ArgumentTest

FICLONE, FICLONERANGE = 0x40049409, 0x4020940D


class CallKind(StrEnum):
    OPEN = "open"
    WRITE = "write"
    TRUNCATE = "truncate"
    FALLOCATE = "fallocate"
    CLONE = "clone"
    MMAP = "mmap"
    MKDIR = "mkdir"
    MKNOD = "mknod"
    SYMLINK = "symlink"
    LINK = "link"
    RENAME = "rename"
    UNLINK = "unlink"
    RMDIR = "rmdir"
    CHMOD = "chmod"
    UTIME = "utime"
    LOOKUP = "lookup"
    STAT = "stat"
    LIST = "list"
    EXECUTE = "execute"


READING_KINDS = frozenset({CallKind.LOOKUP, CallKind.STAT, CallKind.LIST, CallKind.EXECUTE})


class PathArguments(NamedTuple):
    """Argument indexes. Without a descriptor, a path is relative to the cwd. Without a path, it is the descriptor's."""

    descriptor: int | None
    path: int | None


class Signature(NamedTuple):
    """Each integer is the index of an argument."""

    kind: CallKind
    target: PathArguments
    source: PathArguments | None = None  # of a rename or a link
    follows_symlink: bool = True  # in the last component of the target
    flags: int | None = None
    mode: int | None = None
    length: int | None = None
    iovec: int | None = None  # the number of its elements is the next argument
    offset: int | None = None
    offset_pointer: int | None = None
    input_descriptor: int | None = None
    test: ArgumentTest | None = None  # a call that fails it has no effect on a file


_PATH, _SECOND_PATH = PathArguments(None, 0), PathArguments(None, 1)
_PATH_AT, _SECOND_PATH_AT = PathArguments(0, 1), PathArguments(2, 3)
_DESCRIPTOR = PathArguments(0, None)
_LOOKUP, _LOOKUP_OF_SYMLINK = Signature(CallKind.LOOKUP, _PATH), Signature(CallKind.LOOKUP, _PATH, None, False)
_SHARED_FILE_MAPPING = ArgumentTest(3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, (mmap.MAP_SHARED,))

SIGNATURES: Mapping[str, Signature] = {
    "write": Signature(CallKind.WRITE, _DESCRIPTOR, length=2),
    "pwrite64": Signature(CallKind.WRITE, _DESCRIPTOR, length=2, offset=3),
    "writev": Signature(CallKind.WRITE, _DESCRIPTOR, iovec=1),
    "pwritev": Signature(CallKind.WRITE, _DESCRIPTOR, iovec=1, offset=3),
    "pwritev2": Signature(CallKind.WRITE, _DESCRIPTOR, iovec=1, offset=3, flags=5),
    "sendfile": Signature(CallKind.WRITE, _DESCRIPTOR, length=3, input_descriptor=1),
    "splice": Signature(CallKind.WRITE, PathArguments(2, None), length=4, offset_pointer=3, input_descriptor=0),
    "copy_file_range": Signature(
        CallKind.WRITE, PathArguments(2, None), length=4, offset_pointer=3, input_descriptor=0
    ),
    "open": Signature(CallKind.OPEN, _PATH, flags=1),
    "openat": Signature(CallKind.OPEN, _PATH_AT, flags=2),
    "openat2": Signature(CallKind.OPEN, _PATH_AT),
    "creat": Signature(CallKind.OPEN, _PATH),
    "truncate": Signature(CallKind.TRUNCATE, _PATH),
    "ftruncate": Signature(CallKind.TRUNCATE, _DESCRIPTOR),
    "fallocate": Signature(CallKind.FALLOCATE, _DESCRIPTOR, flags=1, offset=2, length=3),
    "ioctl": Signature(CallKind.CLONE, _DESCRIPTOR, test=ArgumentTest(1, 0xFFFFFFFF, (FICLONE, FICLONERANGE))),
    "mmap": Signature(CallKind.MMAP, PathArguments(4, None), test=_SHARED_FILE_MAPPING),
    "mkdir": Signature(CallKind.MKDIR, _PATH, follows_symlink=False, mode=1),
    "mkdirat": Signature(CallKind.MKDIR, _PATH_AT, follows_symlink=False, mode=2),
    "mknod": Signature(CallKind.MKNOD, _PATH, follows_symlink=False),
    "mknodat": Signature(CallKind.MKNOD, _PATH_AT, follows_symlink=False),
    "symlink": Signature(CallKind.SYMLINK, _SECOND_PATH, follows_symlink=False),
    "symlinkat": Signature(CallKind.SYMLINK, PathArguments(1, 2), follows_symlink=False),
    "link": Signature(CallKind.LINK, _SECOND_PATH, _PATH, follows_symlink=False),
    "linkat": Signature(CallKind.LINK, _SECOND_PATH_AT, _PATH_AT, follows_symlink=False, flags=4),
    "rename": Signature(CallKind.RENAME, _SECOND_PATH, _PATH, follows_symlink=False),
    "renameat": Signature(CallKind.RENAME, _SECOND_PATH_AT, _PATH_AT, follows_symlink=False),
    "renameat2": Signature(CallKind.RENAME, _SECOND_PATH_AT, _PATH_AT, follows_symlink=False, flags=4),
    "unlink": Signature(CallKind.UNLINK, _PATH, follows_symlink=False),
    "unlinkat": Signature(CallKind.UNLINK, _PATH_AT, follows_symlink=False, flags=2),
    "rmdir": Signature(CallKind.RMDIR, _PATH, follows_symlink=False),
    "chmod": Signature(CallKind.CHMOD, _PATH),
    "fchmod": Signature(CallKind.CHMOD, _DESCRIPTOR),
    "fchmodat": Signature(CallKind.CHMOD, _PATH_AT),
    "fchmodat2": Signature(CallKind.CHMOD, _PATH_AT, flags=3),
    "utime": Signature(CallKind.UTIME, _PATH),
    "utimes": Signature(CallKind.UTIME, _PATH),
    "futimesat": Signature(CallKind.UTIME, _PATH_AT),
    "utimensat": Signature(CallKind.UTIME, _PATH_AT, flags=3),
    "stat": Signature(CallKind.STAT, _PATH),
    "lstat": Signature(CallKind.STAT, _PATH, follows_symlink=False),
    "newfstatat": Signature(CallKind.STAT, _PATH_AT, flags=3),
    "statx": Signature(CallKind.STAT, _PATH_AT, flags=2),
    "getdents": Signature(CallKind.LIST, _DESCRIPTOR),
    "getdents64": Signature(CallKind.LIST, _DESCRIPTOR),
    "execve": Signature(CallKind.EXECUTE, _PATH),
    "execveat": Signature(CallKind.EXECUTE, _PATH_AT, flags=4),
    "faccessat": Signature(CallKind.LOOKUP, _PATH_AT),
    "faccessat2": Signature(CallKind.LOOKUP, _PATH_AT, flags=3),
    "fchownat": Signature(CallKind.LOOKUP, _PATH_AT, flags=4),
    "readlinkat": Signature(CallKind.LOOKUP, _PATH_AT, follows_symlink=False),
    "inotify_add_watch": Signature(CallKind.LOOKUP, _SECOND_PATH),
    **dict.fromkeys(("access", "chdir", "chown", "statfs"), _LOOKUP),
    **dict.fromkeys(("readlink", "lchown"), _LOOKUP_OF_SYMLINK),
    **{f"{verb}xattr": _LOOKUP for verb in ("get", "set", "list", "remove")},
    **{f"l{verb}xattr": _LOOKUP_OF_SYMLINK for verb in ("get", "set", "list", "remove")},
    **{f"{verb}xattrat": Signature(CallKind.LOOKUP, _PATH_AT, flags=2) for verb in ("get", "set", "list", "remove")},
}

AIO = "AIO"
# After one of these calls, the job can use the directory in ways that cannot be decoded. The values name the cause.
OPAQUE_CALLS: Mapping[str, str] = {
    "io_uring_setup": "io_uring",
    "io_setup": AIO,
    "open_by_handle_at": "a file handle",
    FOREIGN_CALL: "a 32-bit program",
    **dict.fromkeys(("chroot", "pivot_root", "mount", "move_mount", "setns"), "the job's own mounts"),
}


def list_filter_rules(includes_reads: bool) -> dict[str, ArgumentTest | None]:
    rules: dict[str, ArgumentTest | None] = {}
    for name, signature in SIGNATURES.items():
        if signature.kind is CallKind.OPEN and signature.flags is not None and not includes_reads:
            rules[name] = ArgumentTest(signature.flags, os.O_CREAT | os.O_TRUNC)
        elif includes_reads or signature.kind not in READING_KINDS:
            rules[name] = signature.test
    return rules | dict.fromkeys(OPAQUE_CALLS)
