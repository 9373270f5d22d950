"""Runs a command as an unprivileged user: confine.py [--like-docker] COMMAND...

With --like-docker, namespaces and ptrace are refused as well, by a seccomp filter.
With --refuse=NAME,... or --kill-on=NAME,... the user stays the same, and those system calls fail or are fatal.
"""

import ctypes
import errno
import os
import platform
import struct
import sys
from ctypes import c_ulong
from pathlib import Path

from failstop.supervisor.linux import syscalls

NOBODY = 65534
SYSCALL_NAMES = ("unshare", "ptrace", "process_vm_readv", "memfd_create", "pidfd_open", "fanotify_init", "seccomp")
SYSCALL_NUMBERS = {"x86_64": (272, 101, 310, 319, 434, 300, 317), "aarch64": (97, 117, 270, 279, 434, 262, 277)}
ALLOW, RETURN_EPERM, KILL_PROCESS = 0x7FFF0000, 0x00050000 | errno.EPERM, 0x80000000


def become_nobody():
    """Python and the checkout may be in root's home. Bind-mount only those, in a private mount namespace."""
    roots = [Path(sys.base_prefix), Path(sys.prefix), Path(__file__).resolve().parents[1]]
    required = {*roots, *(root.resolve() for root in roots)}  # pyenv reaches an interpreter through a link
    inaccessible = {parent for path in required for parent in path.parents if not parent.stat().st_mode & 0o001}
    if inaccessible:
        os.unshare(os.CLONE_NEWNS)
        syscalls.mount("", "/", syscalls.MS_REC | syscalls.MS_SLAVE)
        descriptors = {path: os.open(path, os.O_PATH) for path in sorted(required) if inaccessible & set(path.parents)}
        for directory in inaccessible:
            if not inaccessible & set(directory.parents):
                syscalls.mount("tmpfs", str(directory), 0, "tmpfs", "mode=755")
        for path, descriptor in descriptors.items():
            path.mkdir(parents=True, exist_ok=True)
            syscalls.mount(f"/proc/self/fd/{descriptor}", str(path), syscalls.MS_BIND | syscalls.MS_REC)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def filter_syscalls(names, action):
    numbers = dict(zip(SYSCALL_NAMES, SYSCALL_NUMBERS[platform.machine()], strict=True))
    load_number, jump_if_equal, return_constant = 0x20, 0x15, 0x06
    program = [(load_number, 0, 0, 0)]
    for name in names:
        program += [(jump_if_equal, 0, 1, numbers[name]), (return_constant, 0, 0, action)]
    program.append((return_constant, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, c_ulong(1), c_ulong(0), c_ulong(0), c_ulong(0)) == 0  # PR_SET_NO_NEW_PRIVS
    assert prctl(22, c_ulong(2), struct.pack("HP", len(program), ctypes.addressof(code))) == 0  # PR_SET_SECCOMP


if __name__ == "__main__":
    command = sys.argv[1:]
    option, _, names = command[0].partition("=")
    if option in ("--refuse", "--kill-on"):
        filter_syscalls(names.split(","), RETURN_EPERM if option == "--refuse" else KILL_PROCESS)
    elif os.geteuid() == 0:
        become_nobody()
    if option == "--like-docker":
        filter_syscalls(["unshare", "ptrace", "process_vm_readv"], RETURN_EPERM)
    if option.startswith("--"):
        del command[0]
    os.execvp(command[0], command)
