"""Stacks of live processes, read from outside by py-spy."""

import itertools
import os
import re
import shutil
import subprocess
import sysconfig
import time
from collections.abc import Callable, Sequence

import msgspec

from failstop.model.frames import Frame, Stack
from failstop.model.record import Process
from failstop.supervisor.linux import procfs, syscalls

_MAX_PROCESS_COUNT, _MAX_NATIVE_DUMP_COUNT, _MAX_THREAD_COUNT, _MAX_FRAME_COUNT = 512, 4, 32, 200
_BATCH_SIZE = 8
_NONBLOCKING_ATTEMPT_COUNT = 3
_TIMEOUT_S = 30
_UNPAUSABLE_STATES = ("T", "D")  # stopped, or in an uninterruptible wait: py-spy would block in pausing it
_PYTHON_MAPPING = re.compile(rb"/(lib)?python[23][^/\n]*$", re.MULTILINE)
# The scripts directory is not on PATH under pipx, or in an environment that was not activated.
_SEARCH_PATH = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
_SPY = shutil.which("py-spy", path=os.pathsep.join(_SEARCH_PATH))


class _SpyFrame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _SpyThread(msgspec.Struct):
    os_thread_id: int | None
    thread_name: str | None
    frames: list[_SpyFrame]


_Dump = list[_SpyThread] | str  # the main thread first, or why there is none


def attach_stacks(processes: Sequence[Process], native: bool, sleep: Callable[[float], None]) -> str | None:
    """Give each Python process its stacks. Return why that failed for any. `sleep` may raise to cancel."""
    python_processes = [process for process in processes if _runs_python(process.pid)]
    python_processes.sort(key=lambda process: process.parent is not None and process.rank is None)
    errors = []
    if len(python_processes) > _MAX_PROCESS_COUNT:
        errors.append(f"only {_MAX_PROCESS_COUNT} of {len(python_processes)} processes were read")
        del python_processes[_MAX_PROCESS_COUNT:]
    for process, dump in zip(python_processes, _dump_all(python_processes, sleep), strict=True):
        if isinstance(dump, str):
            errors.append(dump)
        elif dump:
            process.stack = _convert_frames(dump[0])
            process.threads = {
                t.thread_name or str(t.os_thread_id): _convert_frames(t) for t in dump[1:_MAX_THREAD_COUNT]
            }
    if any(
        process.stack for process in python_processes
    ):  # so py-spy knows this Python, and those have shut theirs down
        errors = [error for error in errors if "Failed to find a python interpreter" not in error]
    if native:
        _add_native_frames(python_processes, sleep)
    return errors[0] if errors else None


def read_thread_stack(pid: int, tid: int) -> Stack:
    """Return the stack of a thread that is paused in a system call, or none. The other threads keep running."""
    if not (_SPY and _runs_python(pid)):
        return ()
    command = [_SPY, "dump", "--json", "--nonblocking", f"--pid={pid}"]
    for _ in range(_NONBLOCKING_ATTEMPT_COUNT):  # the dump fails if another thread's stack changes while it is read
        try:  # the exit status is not used, since the worker's main thread may reap py-spy
            output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S).stdout
            threads = msgspec.json.decode(output, type=list[_SpyThread])
        except subprocess.TimeoutExpired:
            break
        except msgspec.DecodeError:
            continue
        matches = [thread for thread in threads if thread.os_thread_id == tid]
        if not matches and tid == pid:  # the id is unknown before Python 3.11, and stale after a fork
            matches = threads[-1:]
        return _convert_frames(matches[0]) if matches else ()
    return ()


def _runs_python(pid: int) -> bool:
    return bool(_PYTHON_MAPPING.search(procfs.read_file(f"/proc/{pid}/maps")))


def _add_native_frames(processes: Sequence[Process], sleep: Callable[[float], None]) -> None:
    """Native frames take seconds to read, so only one process is read for each distinct Python stack."""
    by_stack: dict[tuple[Frame, ...], list[Process]] = {}
    for process in processes:
        if process.stack and process.state not in _UNPAUSABLE_STATES:
            by_stack.setdefault(process.stack, []).append(process)
    groups = list(by_stack.values())[:_MAX_NATIVE_DUMP_COUNT]
    for group, dump in zip(groups, _dump_all([group[0] for group in groups], sleep, "--native"), strict=True):
        frames = () if isinstance(dump, str) or not dump else _convert_frames(dump[0])
        innermost = group[0].stack[0]
        if innermost in frames:  # otherwise the stack has changed since the first dump
            for process in group:
                process.native = frames[: frames.index(innermost)]


def _convert_frames(thread: _SpyThread) -> tuple[Frame, ...]:
    return tuple(Frame(frame.name, frame.filename, frame.line) for frame in thread.frames[:_MAX_FRAME_COUNT])


def _dump_all(processes: Sequence[Process], sleep: Callable[[float], None], *options: str) -> list[_Dump]:
    dumps = []
    for batch in itertools.batched(processes, _BATCH_SIZE, strict=False):
        readers = [_SpyProcess(process, options) for process in batch]
        dumps += [reader.wait_for_dump(sleep) for reader in readers]
    return dumps


class _SpyProcess:
    def __init__(self, process: Process, options: Sequence[str]) -> None:
        self._pid, self._deadline = process.pid, time.monotonic() + _TIMEOUT_S
        self._out, self._err = (open(syscalls.memfd_create("py-spy"), "w+b") for _ in range(2))  # noqa: SIM115
        # Any other process is paused, or its stack could change while it is read.
        command = ["dump", "--json", f"--pid={process.pid}", *options]
        if process.state in _UNPAUSABLE_STATES:
            command.append("--nonblocking")
        self._spy = _SPY and subprocess.Popen(
            [_SPY, *command], stdin=subprocess.DEVNULL, stdout=self._out, stderr=self._err
        )

    def wait_for_dump(self, sleep: Callable[[float], None]) -> _Dump:
        with self._out, self._err:
            if not self._spy:
                return "py-spy is not installed"
            while self._spy.poll() is None:
                if time.monotonic() > self._deadline:
                    self._spy.kill()
                sleep(0.005)
            self._out.seek(0)
            self._err.seek(0)
            if self._spy.returncode:
                chain = self._err.read().decode(errors="replace").partition("Stack backtrace:")[0]  # of causes
                cause = " ".join(chain.split())[:300]
                return f"py-spy could not read process {self._pid}: {cause or f'status {self._spy.returncode}'}"
            threads = msgspec.json.decode(self._out.read(), type=list[_SpyThread])
        # Where py-spy knows neither id nor name: the interpreter lists its oldest thread last.
        threads.reverse()
        return sorted(threads, key=lambda t: not (t.os_thread_id == self._pid or t.thread_name == "MainThread"))
