"""Reads /proc. A process may exit at any time, and its files are then returned as empty."""

import os
import re
from collections.abc import Set
from typing import NamedTuple

HAS_SCHEDSTAT = os.path.exists("/proc/thread-self/schedstat")
_HAS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PF_EXITING, _PF_FORKNOEXEC = 0x4, 0x40
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_RESIDENT_DATA = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)


class Stat(NamedTuple):
    name: bytes
    state: str
    parent: int
    flags: int
    reaped_faults: int  # page faults of reaped children; increases whenever the process reaps one
    cpu_s: float  # of the process and its reaped children
    reaped_cpu_s: float
    thread_count: int
    start_ticks: int
    stack_start: int  # changes at exec
    wait_status: int

    @property
    def is_thread_exiting(self) -> bool:
        return bool(self.flags & _PF_EXITING)

    @property
    def exiting(self) -> bool:
        return self.is_thread_exiting and self.thread_count <= 1

    @property
    def is_fork(self) -> bool:
        """Whether it has not called exec since it was forked."""
        return bool(self.flags & _PF_FORKNOEXEC)

    @property
    def exited(self) -> bool:
        # A thread group leader that has exited while other threads run is also reported as a zombie.
        return self.state in "ZX" and self.thread_count <= 1


class ThreadTimes(NamedTuple):
    running_s: float
    waiting_s: float  # on a run queue
    slice_count: int = 0  # the number of time slices that the thread has run


class DescriptorInfo(NamedTuple):
    position: int
    flags: int


class Load(NamedTuple):
    runnable_count: int  # runnable threads on the machine, excluding the caller
    cpu_count: int

    @property
    def cpu_share(self) -> float:
        """Return the fraction of a CPU that each runnable thread gets."""
        return min(1.0, self.cpu_count / max(1, self.runnable_count))


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except FileNotFoundError, ProcessLookupError, PermissionError:
        return b""


def parse_stat(text: bytes) -> Stat:
    head, _, tail = text.rpartition(b") ")  # the name may contain spaces and parentheses
    fields = [b"", b"", b"", *tail.split()]  # numbered as in proc_pid_stat(5)
    return Stat(
        name=head.partition(b" (")[2],
        state=fields[3].decode(),
        parent=int(fields[4]),
        flags=int(fields[9]),
        reaped_faults=int(fields[11]),
        cpu_s=sum(map(int, fields[14:18])) / _TICKS_PER_SECOND,
        reaped_cpu_s=sum(map(int, fields[16:18])) / _TICKS_PER_SECOND,
        thread_count=int(fields[20]),
        start_ticks=int(fields[22]),
        stack_start=int(fields[28]),
        wait_status=int(fields[52]),
    )


def read_stat(pid: int) -> Stat | None:
    text = read_file(f"/proc/{pid}/stat")
    return parse_stat(text) if text else None


def read_thread_stat(tid: int) -> Stat | None:
    text = read_file(f"/proc/{tid}/task/{tid}/stat")
    return parse_stat(text) if text else None


def read_thread_state(tid: int) -> str | None:
    stat = read_thread_stat(tid)
    return stat.state if stat else None


def read_thread_group_id(tid: int) -> int:
    """Return the pid of the process of the thread `tid`, or 0 if it has exited."""
    return _read_field(f"/proc/{tid}/status", b"Tgid")


def read_parent_pid(pid: int) -> int:
    return _read_field(f"/proc/{pid}/status", b"PPid")


def read_write_call_count(tid: int) -> int:
    """Return how many write calls the thread has completed. It stays 0 without CONFIG_TASK_IO_ACCOUNTING."""
    return _read_field(f"/proc/{tid}/task/{tid}/io", b"syscw")


def _read_field(path: str, name: bytes) -> int:
    return int(read_file(path).partition(b"\n%s:" % name)[2].partition(b"\n")[0] or 0)


def has_shared_mapping(pid: int, inode_number: int) -> bool:
    return bool(re.search(rb"s [0-9a-f]+ [0-9a-f:]+ %d " % inode_number, read_file(f"/proc/{pid}/maps")))


def read_max_pipe_bytes() -> int:
    return int(read_file("/proc/sys/fs/pipe-max-size") or 1 << 20)


def read_resident_mib(pid: int) -> float:
    """Return the anonymous and shared resident memory of `pid`.

    Mapped files are excluded: they are not a leak, and torch pages in 100 MiB of its libraries at exit.
    """
    return sum(map(int, _RESIDENT_DATA.findall(read_file(f"/proc/{pid}/status")))) / 1024


def list_threads(pid: int) -> list[int]:
    return _list_numeric_entries(f"/proc/{pid}/task")


def list_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def list_descriptors(pid: int) -> list[int]:
    return _list_numeric_entries(f"/proc/{pid}/fd")


def read_descriptor_info(pid: int, descriptor: int) -> DescriptorInfo:
    fields = read_file(f"/proc/{pid}/fdinfo/{descriptor}").split()
    return DescriptorInfo(int(fields[1]), int(fields[3], 8)) if fields else DescriptorInfo(0, os.O_APPEND)


def is_stdin_pipe(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/fd/0").startswith("pipe:")
    except OSError:
        return False


def _list_numeric_entries(directory: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(directory)]
    except FileNotFoundError, ProcessLookupError, PermissionError:
        return []


def list_own_children(excluded_pids: Set[int]) -> list[int]:
    """Return the children of this process, which must be single-threaded, except the pids in `but`."""
    return [pid for pid in list_children(os.getpid(), [os.getpid()]) if pid not in excluded_pids]


def list_children(pid: int, thread_ids: list[int]) -> list[int]:
    """Return the children of `pid`. The list may be incomplete while other children are forked or exit."""
    if _HAS_CHILDREN:
        return [int(child) for tid in thread_ids for child in read_file(f"/proc/{pid}/task/{tid}/children").split()]
    return [other_pid for other_pid in list_pids() if (stat := read_stat(other_pid)) and stat.parent == pid]


def read_thread_times(pid: int, tid: int) -> ThreadTimes | None:
    fields = read_file(f"/proc/{pid}/task/{tid}/schedstat").split()
    return ThreadTimes(int(fields[0]) / 1e9, int(fields[1]) / 1e9, int(fields[2])) if fields else None


def read_own_times() -> ThreadTimes:
    return read_thread_times(os.getpid(), os.getpid()) or ThreadTimes(0.0, 0.0)


def read_command(pid: int) -> list[str]:
    return os.fsdecode(read_file(f"/proc/{pid}/cmdline")).rstrip("\0").split("\0")


def read_environment(pid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in os.fsdecode(read_file(f"/proc/{pid}/environ")).split("\0"))
    return {name: value for name, _, value in entries}


def read_load() -> Load:
    return Load(int(read_file("/proc/loadavg").split()[3].partition(b"/")[0]) - 1, os.cpu_count() or 1)
