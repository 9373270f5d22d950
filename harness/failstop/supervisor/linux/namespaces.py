"""The mount, network and user namespaces of a run."""

import fcntl
import functools
import os
import socket
import struct
import traceback
from pathlib import Path

from failstop.model.errors import CannotJudge
from failstop.model.text import describe_exit
from failstop.supervisor.linux import syscalls
from failstop.supervisor.linux.private_shm import SHM_MOUNT_FLAGS
from failstop.supervisor.linux.shared_shm import SHM

_MAX_SHM_ENTRY_COUNT = 1000  # PrivateShm bind-mounts each
_CRASHED = 255  # above every errno
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def enter_namespaces(private_network: bool) -> None:
    """Move this process, and so the job, into new namespaces. This cannot be undone."""
    flags = os.CLONE_NEWNS | (os.CLONE_NEWNET | os.CLONE_NEWUTS if private_network else 0)
    try:
        os.unshare(flags)
    except PermissionError:
        uid, gid = os.geteuid(), os.getegid()
        os.unshare(flags | os.CLONE_NEWUSER)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(text)
    # Mounts made outside, such as an automounter's, propagate into the namespace, but none propagate out.
    syscalls.mount("", "/", syscalls.MS_REC | syscalls.MS_SLAVE)
    if private_network:
        socket.sethostname("localhost")  # torchrun stalls on a name that does not resolve
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def get_isolation_error(private_network: bool, private_shm: bool = True) -> str | None:
    """Return why `enter_namespaces` would fail. Call it only from a process with one thread."""
    error = _try_namespaces(private_network)
    if not error and private_shm and len(os.listdir(SHM)) > _MAX_SHM_ENTRY_COUNT:
        return f"{SHM} holds more than {_MAX_SHM_ENTRY_COUNT} entries"
    return error


@functools.cache
def _try_namespaces(private_network: bool) -> str | None:
    # In a child, because Ubuntu 24.04 grants the user namespace and then refuses every use of it.
    pid = os.fork()
    if not pid:
        code = _CRASHED
        try:
            enter_namespaces(private_network)
            syscalls.mount("tmpfs", SHM, SHM_MOUNT_FLAGS, "tmpfs")
            code = 0
        except OSError as error:
            code = error.errno or _CRASHED
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code < 0 or code == _CRASHED:
        raise CannotJudge(f"the check for namespaces crashed: it {describe_exit(code)}")
    return f"namespaces are not allowed here ({os.strerror(code)})" if code else None
