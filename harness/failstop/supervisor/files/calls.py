"""Decodes a paused system call, if it concerns a watched directory."""

import errno
import os
import stat
import struct
from typing import NamedTuple

from failstop.supervisor.files.paths import PathResolver, ResolvedPath
from failstop.supervisor.files.signatures import OPAQUE_CALLS, SIGNATURES, CallKind, PathArguments, Signature
from failstop.supervisor.linux import procfs
from failstop.supervisor.linux.seccomp import Notification

AT_SYMLINK_FOLLOW = 0x400
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_REMOVEDIR = -100, 0x100, 0x200
_RWF_APPEND, _RWF_NOAPPEND = 0x10, 0x20
_RESOLVE_IN_ROOT = 0x10
_CURRENT_POSITION = (1 << 64) - 1  # the offset -1 of pwritev2
_MAX_WRITE_BYTES, _MAX_IOVEC_COUNT = 0x7FFFF000, 1024
# A bad descriptor or pointer, for which the call itself fails, or a caller that has been killed.
_HARMLESS_ERRNOS = frozenset({errno.ENOENT, errno.ESRCH, errno.EIO})
_IOVEC, _OPEN_HOW = struct.Struct("QQ"), struct.Struct("QQQ")


class OpaqueCallError(Exception):
    """The job can use the directory without being observed. The message names the means, such as "io_uring"."""


class FileCall(NamedTuple):
    notification: Notification
    signature: Signature
    kind: CallKind
    flags: int
    target: ResolvedPath
    source: ResolvedPath | None

    @property
    def paths(self) -> list[str]:
        """The target and the source, as far as they are within the directory."""
        return [path.relative for path in (self.target, self.source) if path and path.relative is not None]

    @property
    def descriptor(self) -> int:
        """The target's, for a call that takes one."""
        return _get_descriptor(self.notification, self.signature.target)

    @property
    def input_descriptor(self) -> int:
        """The one that the data comes from, for a call that takes one."""
        return _convert_descriptor(self.get_argument(self.signature.input_descriptor))

    @property
    def descriptor_path(self) -> str:
        return f"/proc/{self.notification.tid}/fd/{self.descriptor}"

    def get_argument(self, index: int | None) -> int:
        return 0 if index is None else self.notification.arguments[index]

    def read_descriptor_info(self) -> procfs.DescriptorInfo:
        return procfs.read_descriptor_info(self.notification.tid, self.descriptor)

    def read_write_offset(self, file_size: int) -> int:
        info, signature = self.read_descriptor_info(), self.signature
        if self.flags & _RWF_APPEND or (info.flags & os.O_APPEND and not self.flags & _RWF_NOAPPEND):
            return file_size  # Linux appends even in pwrite
        if address := self.get_argument(signature.offset_pointer):
            return int.from_bytes(self._read_memory(address, 8), "little")
        if signature.offset is not None and self.get_argument(signature.offset) != _CURRENT_POSITION:
            return self.get_argument(signature.offset)
        return info.position

    def is_copy_within_directory(self, resolver: PathResolver) -> bool:
        """Return whether the write takes its data from a file of the directory, as sendfile can."""
        if self.signature.input_descriptor is None:
            return False
        try:
            return resolver.resolve_descriptor(self.notification.tid, self.input_descriptor).relative is not None
        except OSError:  # the call fails with EBADF
            return False

    def read_write_length(self) -> int:
        """Return the most bytes that the write can transfer."""
        signature, tid = self.signature, self.notification.tid
        length = self.get_argument(signature.length)
        if signature.iovec is not None:
            count = min(self.get_argument(signature.iovec + 1), _MAX_IOVEC_COUNT)
            data = self._read_memory(self.get_argument(signature.iovec), count * _IOVEC.size)
            length = sum(size for _, size in _IOVEC.iter_unpack(data))
        if signature.input_descriptor is not None:
            descriptor = self.input_descriptor
            try:
                status = os.stat(f"/proc/{tid}/fd/{descriptor}")
            except OSError:
                return 0
            if stat.S_ISREG(status.st_mode) and status.st_size:  # a file in /proc has the size 0
                address = self.get_argument(signature.input_descriptor + 1)
                position = procfs.read_descriptor_info(tid, descriptor).position
                offset = int.from_bytes(self._read_memory(address, 8), "little") if address else position
                length = min(length, max(0, status.st_size - offset))
            elif stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode):
                length = min(length, procfs.read_max_pipe_bytes())
        return min(length, _MAX_WRITE_BYTES)

    def _read_memory(self, address: int, size: int) -> bytes:
        try:
            return self.notification.read_memory(address, size).ljust(size, b"\0")
        except OSError:  # the call fails with EFAULT, or its thread has been killed
            return bytes(size)


def decode_call(notification: Notification, resolver: PathResolver) -> FileCall | None:
    """Return None if no path of the call leads into or through the directory. It may raise OpaqueCallError."""
    if not (signature := SIGNATURES.get(notification.name)):
        raise OpaqueCallError(OPAQUE_CALLS[notification.name])
    try:
        return _decode_arguments(notification, signature, resolver)
    except OSError as error:
        if error.errno in _HARMLESS_ERRNOS or not notification.is_pending():
            return None
        raise OpaqueCallError(f"a process whose calls cannot be read ({error.strerror})") from None


def _decode_arguments(notification: Notification, signature: Signature, resolver: PathResolver) -> FileCall | None:
    kind, follows_symlink, source = signature.kind, signature.follows_symlink, None
    flags = _read_flags(notification, signature)
    if kind is CallKind.OPEN:
        follows_symlink = not (flags & os.O_NOFOLLOW or (flags & os.O_CREAT and flags & os.O_EXCL))
    elif flags & _AT_SYMLINK_NOFOLLOW:
        follows_symlink = False
    if kind is CallKind.UNLINK and flags & _AT_REMOVEDIR:
        kind = CallKind.RMDIR
    path = _read_path(notification, signature.target)
    if kind is CallKind.STAT and not path and _get_descriptor(notification, signature.target) != _AT_FDCWD:
        return None  # glibc's fstat, which reveals no more than the open before it
    target = _resolve_path(notification, signature.target, path, follows_symlink, resolver)
    if signature.source:
        follows_source = kind is CallKind.LINK and bool(flags & AT_SYMLINK_FOLLOW)
        path = _read_path(notification, signature.source)
        source = _resolve_path(notification, signature.source, path, follows_source, resolver)
    if source or kind is CallKind.SYMLINK:
        resolver.clear_cache()
    if target.touches_directory or (source and source.touches_directory):
        return FileCall(notification, signature, kind, flags, target, source)
    return None


def _read_flags(notification: Notification, signature: Signature) -> int:
    if signature.flags is not None:
        return notification.arguments[signature.flags] & 0xFFFFFFFF
    if notification.name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    if notification.name != "openat2":
        return 0
    data = notification.read_memory(notification.arguments[2], _OPEN_HOW.size)
    flags, _, resolve_flags = _OPEN_HOW.unpack(data.ljust(_OPEN_HOW.size, b"\0"))
    if resolve_flags & _RESOLVE_IN_ROOT:
        raise OpaqueCallError("openat2 with RESOLVE_IN_ROOT")
    return int(flags)


def _read_path(notification: Notification, indexes: PathArguments) -> str:
    address = 0 if indexes.path is None else notification.arguments[indexes.path]
    return notification.read_path(address) if address else ""


def _get_descriptor(notification: Notification, indexes: PathArguments) -> int:
    return _AT_FDCWD if indexes.descriptor is None else _convert_descriptor(notification.arguments[indexes.descriptor])


def _resolve_path(
    notification: Notification, indexes: PathArguments, path: str, follows_symlink: bool, resolver: PathResolver
) -> ResolvedPath:
    tid = notification.tid
    if not path.startswith("/"):
        descriptor = _get_descriptor(notification, indexes)
        if not path and descriptor != _AT_FDCWD:
            return resolver.resolve_descriptor(tid, descriptor)
        base = os.readlink(f"/proc/{tid}/cwd" if descriptor == _AT_FDCWD else f"/proc/{tid}/fd/{descriptor}")
        path = f"{base}/{path}"
    return resolver.resolve_path(tid, path, follows_symlink)


def _convert_descriptor(argument: int) -> int:
    """A descriptor is a signed 32-bit integer, and the other bits of its register are undefined."""
    return ((argument & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000
