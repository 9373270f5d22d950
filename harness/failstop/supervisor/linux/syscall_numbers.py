"""The numbers of the system calls that a seccomp filter selects, from the kernel's unistd.h of each architecture."""

from collections.abc import Mapping
from typing import NamedTuple


class Architecture(NamedTuple):
    audit_id: int  # AUDIT_ARCH_*
    numbers: Mapping[str, int]


_COMMON_NUMBERS = {
    "io_uring_setup": 425, "move_mount": 429, "openat2": 437, "faccessat2": 439, "fchmodat2": 452,
    "setxattrat": 463, "getxattrat": 464, "listxattrat": 465, "removexattrat": 466,
}  # fmt: skip
_X86_64_NUMBERS = {
    "write": 1, "open": 2, "stat": 4, "lstat": 6, "mmap": 9, "ioctl": 16, "pwrite64": 18, "writev": 20, "access": 21,
    "sendfile": 40, "execve": 59, "truncate": 76, "ftruncate": 77, "getdents": 78, "chdir": 80, "rename": 82,
    "mkdir": 83, "rmdir": 84, "creat": 85, "link": 86, "unlink": 87, "symlink": 88, "readlink": 89, "chmod": 90,
    "fchmod": 91, "chown": 92, "lchown": 94, "utime": 132, "mknod": 133, "statfs": 137, "pivot_root": 155,
    "chroot": 161, "mount": 165, "setxattr": 188, "lsetxattr": 189, "getxattr": 191, "lgetxattr": 192,
    "listxattr": 194, "llistxattr": 195, "removexattr": 197, "lremovexattr": 198, "io_setup": 206, "getdents64": 217,
    "utimes": 235, "inotify_add_watch": 254, "openat": 257, "mkdirat": 258, "mknodat": 259, "fchownat": 260,
    "futimesat": 261, "newfstatat": 262, "unlinkat": 263, "renameat": 264, "linkat": 265, "symlinkat": 266,
    "readlinkat": 267, "fchmodat": 268, "faccessat": 269, "splice": 275, "utimensat": 280, "fallocate": 285,
    "pwritev": 296, "open_by_handle_at": 304, "setns": 308, "renameat2": 316, "seccomp": 317, "execveat": 322,
    "copy_file_range": 326, "pwritev2": 328, "statx": 332,
}  # fmt: skip
_AARCH64_NUMBERS = {
    "io_setup": 0, "setxattr": 5, "lsetxattr": 6, "getxattr": 8, "lgetxattr": 9, "listxattr": 11, "llistxattr": 12,
    "removexattr": 14, "lremovexattr": 15, "inotify_add_watch": 27, "ioctl": 29, "mknodat": 33, "mkdirat": 34,
    "unlinkat": 35, "symlinkat": 36, "linkat": 37, "renameat": 38, "mount": 40, "pivot_root": 41, "statfs": 43,
    "truncate": 45, "ftruncate": 46, "fallocate": 47, "faccessat": 48, "chdir": 49, "chroot": 51, "fchmod": 52,
    "fchmodat": 53, "fchownat": 54, "openat": 56, "getdents64": 61, "write": 64, "writev": 66, "pwrite64": 68,
    "pwritev": 70, "sendfile": 71, "splice": 76, "readlinkat": 78, "newfstatat": 79, "utimensat": 88, "execve": 221,
    "mmap": 222, "open_by_handle_at": 265, "setns": 268, "renameat2": 276, "seccomp": 277, "execveat": 281,
    "copy_file_range": 285, "pwritev2": 287, "statx": 291,
}  # fmt: skip

ARCHITECTURES: Mapping[str, Architecture] = {  # by the machine name of uname(2)
    "x86_64": Architecture(0xC000003E, _COMMON_NUMBERS | _X86_64_NUMBERS),
    "aarch64": Architecture(0xC00000B7, _COMMON_NUMBERS | _AARCH64_NUMBERS),
}
