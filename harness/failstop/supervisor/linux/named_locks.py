"""Named locks shared by a session's threads and xdist workers. The kernel releases a lock when its holder exits."""

import errno
import hashlib
import os
import socket
import time
from pathlib import Path

POLL_INTERVAL_S = 0.1

NamedLock = socket.socket  # closing the socket releases the lock


def try_acquire(session: Path, name: str) -> NamedLock | None:
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        lock.bind(_get_address(session, name))
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return lock


def acquire_lock(session: Path, name: str) -> NamedLock:
    while not (lock := try_acquire(session, name)):
        time.sleep(POLL_INTERVAL_S)
    return lock


def is_locked(session: Path, name: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        return not client.connect_ex(_get_address(session, name))


def _get_address(session: Path, name: str) -> str:
    """Return the socket address of a lock. It is hashed because an abstract address has at most 107 bytes."""
    return f"\0failstop-{hashlib.sha256(os.fsencode(f'{session}/{name}')).hexdigest()}"
