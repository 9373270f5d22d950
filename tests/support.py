"""Helpers that several test modules share."""

import os
import re
import select
import signal
import sys
import time
import uuid
from pathlib import Path

from failstop import stock
from failstop.catalogue import loader
from failstop.environments import build, cache, locks, pythons
from failstop.supervisor.linux import procfs

CHECKOUT = Path(__file__).resolve().parents[1]
KERNEL_VERSION = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
CONFINE = (sys.executable, CHECKOUT / "tests" / "confine.py")


def get_arm_python(arm):
    """Return the interpreter of the arm with the id `arm`. Build its environment if necessary."""
    [selected] = loader.select_arms([arm])
    return build.ensure_environment(locks.read_lock(selected.declaration.environment, selected.directory)).python


def create_cache_with_python(directory):
    """Create a cache in `directory` that contains only links to the interpreters of the default cache."""
    pythons.ensure_python(stock.cpython("3.11.7"))
    (directory / "cache" / cache.get_root().name).mkdir(parents=True)
    for shared in ("pythons", "conda"):
        (directory / "cache" / cache.get_root().name / shared).symlink_to((cache.get_root() / shared).resolve())
    return directory / "cache"


def format_verdict(result):
    return " ".join([result.outcome, *result.findings])


def read_log(result, name="stdout"):
    return Path(result.folder, f"{name}.log").read_text(errors="replace")


def create_tag():
    """Return a unique argument for a job, so that a test can find its processes independently of the supervisor."""
    return f"tag-{uuid.uuid4().hex}"


def find_pids_by_tag(tag):
    pids = (int(name) for name in os.listdir("/proc") if name.isdecimal())
    return [pid for pid in pids if tag.encode() in procfs.read_file(f"/proc/{pid}/cmdline")]


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def reset_signals():
    """As failstop does for its jobs. A shell starts its background commands with some signals ignored."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


class ReadyPipe:
    """A named pipe that a job writes to when it reaches a synchronization point."""

    def __init__(self, path):
        self.path = path
        os.mkfifo(path)
        self._pipe = os.open(path, os.O_RDWR)

    def wait(self):
        assert select.select([self._pipe], [], [], 120)[0], f"the job did not write to {self.path} within 120 s"
        return os.read(self._pipe, 4096).decode()
