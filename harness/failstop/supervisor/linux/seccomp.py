"""Seccomp user notification: a filter pauses selected system calls until a listener answers. See seccomp_unotify(2)."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import select
import signal
import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple

from failstop.supervisor.linux import syscalls
from failstop.supervisor.linux.syscall_numbers import ARCHITECTURES, Architecture

FOREIGN_CALL = "foreign"  # the name of every call of another ABI, such as a 32-bit program's

_ARCHITECTURE = ARCHITECTURES.get(os.uname().machine, Architecture(0, {}))
_NAMES = {number: name for name, number in _ARCHITECTURE.numbers.items()}
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16  # in struct seccomp_data
_X32_SYSCALL_BIT = 0x40000000
_ALLOW, _NOTIFY = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 1 << 2, 1 << 3, 1 << 5
_IOCTL_RECV, _IOCTL_SEND, _IOCTL_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_IOCTL_ID_VALID = 0x80082102  # the original number, which later kernels still accept
_FLAG_CONTINUE = _FLAG_SYNC_WAKE_UP = 1
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_TYPICAL_PATH_BYTES, _MAX_PATH_BYTES = 256, 4096

type _Instruction = tuple[int, int, int, int]


class ArgumentTest(NamedTuple):
    """Holds if the low 32 bits of an argument, masked, equal one of `values`; without values, if they are not 0."""

    argument_index: int
    mask: int
    values: tuple[int, ...] = ()


class Notification(NamedTuple):
    """A paused system call. Each method that answers it returns False if a signal has cancelled the call."""

    listener: Listener
    id: int
    tid: int
    name: str
    arguments: tuple[int, ...]

    def continue_call(self) -> bool:
        return self.listener.send_response(self.id, 0, _FLAG_CONTINUE)

    def skip_call(self, error_number: int) -> bool:
        """Make the call fail with `error_number`, or return 0, without executing it."""
        return self.listener.send_response(self.id, -error_number, 0)

    def is_pending(self) -> bool:
        try:
            fcntl.ioctl(self.listener.descriptor, _IOCTL_ID_VALID, struct.pack("Q", self.id))
        except FileNotFoundError:
            return False
        return True

    def read_memory(self, address: int, size: int) -> bytes:
        """It reads /proc/TID/mem, because Docker's filter may refuse process_vm_readv."""
        descriptor = os.open(f"/proc/{self.tid}/mem", os.O_RDONLY)
        try:
            return os.pread(descriptor, size, address & (1 << 56) - 1)  # aarch64 ignores a pointer's top byte
        finally:
            os.close(descriptor)

    def read_path(self, address: int) -> str:
        data = self.read_memory(address, _TYPICAL_PATH_BYTES)
        if 0 not in data:
            data = self.read_memory(address, _MAX_PATH_BYTES)
        return os.fsdecode(data.partition(b"\0")[0])


class Listener:
    """A signal cancels a paused call until it is received; before Linux 5.19, until it is answered.

    The kernel then restarts the call, unless the signal's handler lacks SA_RESTART, in which case it fails with EINTR.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.cancelled_count = descriptor, 0
        self._last_id: int | None = None
        with contextlib.suppress(OSError):  # from Linux 6.6, the caller can hand its CPU directly to the listener
            fcntl.ioctl(descriptor, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)

    def receive_notification(self) -> Notification | None:
        """Wait for a call. Once no process has the filter, it returns None, or on older kernels blocks for ever."""
        request = bytearray(_REQUEST.size)
        while True:
            try:
                fcntl.ioctl(self.descriptor, _IOCTL_RECV, request)
                break
            except InterruptedError, FileNotFoundError:  # ENOENT: the call has been cancelled
                if self._has_hung_up():
                    return None
        fields = _REQUEST.unpack(request)
        if self._last_id is not None:  # a filter's ids are consecutive
            self.cancelled_count += (fields[0] - self._last_id - 1) % (1 << 64)
        self._last_id = fields[0]
        name = _NAMES.get(fields[3], FOREIGN_CALL) if fields[4] == _ARCHITECTURE.audit_id else FOREIGN_CALL
        return Notification(self, fields[0], fields[1], name, fields[6:])

    def send_response(self, notification_id: int, error: int, flags: int) -> bool:
        while True:
            try:
                fcntl.ioctl(self.descriptor, _IOCTL_SEND, _RESPONSE.pack(notification_id, 0, error, flags))
            except InterruptedError:
                continue
            except FileNotFoundError:
                self.cancelled_count += 1
                return False
            return True

    def _has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        return any(events & select.POLLHUP for _, events in poller.poll(0))


def get_syscall_number(name: str) -> int | None:
    return _ARCHITECTURE.numbers.get(name)


def build_filter(rules: Mapping[str, ArgumentTest | None]) -> bytes:
    """Return a BPF program that notifies the calls in `rules` that pass their test, and all calls of another ABI."""
    program: list[_Instruction] = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURE.audit_id),
        _NOTIFY,
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32_SYSCALL_BIT),
        _NOTIFY,
    ]
    for name, test in rules.items():
        if (number := get_syscall_number(name)) is not None:
            body = _compile_test(test) if test else [_NOTIFY]
            program += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, _ALLOW))


def install_filter(program: bytes, connection: socket.socket) -> None:
    """Apply `program` to this process and its descendants, and send the listener through `connection`."""
    # Without SPEC_ALLOW, kernels before 5.16 slow down a filtered process with Spectre mitigations.
    flags = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW
    try:
        listener = _set_filter(program, flags | _FLAG_WAIT_KILLABLE_RECV)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        listener = _set_filter(program, flags)  # before Linux 5.19
    socket.send_fds(connection, [b"\0"], [listener])
    os.close(listener)


def receive_listener(connection: socket.socket) -> Listener | None:
    """Return None if the other end was closed without `install_filter`."""
    descriptors = socket.recv_fds(connection, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
    return Listener(descriptors[0]) if descriptors else None


@functools.cache
def get_seccomp_error() -> str | None:
    """Return why a child's calls cannot be paused, read and continued. Call it only from a process with one thread."""
    if not _ARCHITECTURE.numbers:
        return f"system calls can be watched only on {' and '.join(ARCHITECTURES)}, not on {os.uname().machine}"
    connection, child_connection = socket.socketpair()
    if not (pid := os.fork()):
        try:
            install_filter(build_filter({"chdir": None}), child_connection)
            os.chdir("/")
        except OSError as error:
            os._exit(error.errno or errno.ENOSYS)
        finally:
            os._exit(0)
    child_connection.close()
    with connection:
        listener = receive_listener(connection)
    if listener is None:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if status == errno.EBUSY:
            return "another program already listens to the seccomp notifications of this process"
        cause = os.strerror(status) if status > 0 else "the call was fatal"
        return f"a seccomp filter with a listener cannot be installed ({cause})"
    try:
        return _try_notification(listener)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(listener.descriptor)


def _try_notification(listener: Listener) -> str | None:
    if not (notification := listener.receive_notification()):
        return "a seccomp filter sent no notification"
    try:
        notification.read_path(notification.arguments[0])
    except OSError as error:
        return f"the arguments of a child's system calls cannot be read from /proc/PID/mem ({error.strerror})"
    try:
        notification.continue_call()
    except OSError as error:
        return f"a paused system call cannot be continued, which needs Linux 5.5 ({error.strerror})"
    return None


def _compile_test(test: ArgumentTest) -> list[_Instruction]:
    load = (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * test.argument_index)  # both architectures are little-endian
    if not test.values:
        return [load, (_JUMP_IF_ANY_BIT, 1, 0, test.mask), _ALLOW, _NOTIFY]
    comparisons = [(_JUMP_IF_EQUAL, len(test.values) - index, 0, value) for index, value in enumerate(test.values)]
    return [load, (_AND, 0, 0, test.mask), *comparisons, _ALLOW, _NOTIFY]


def _set_filter(program: bytes, flags: int) -> int:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    try:
        return syscalls.set_seccomp_filter(_ARCHITECTURE.numbers["seccomp"], flags, header)
    except PermissionError:  # only a process without CAP_SYS_ADMIN has to give up setuid programs
        syscalls.forbid_new_privileges()
        return syscalls.set_seccomp_filter(_ARCHITECTURE.numbers["seccomp"], flags, header)
