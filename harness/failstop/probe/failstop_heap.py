"""Speeds up the exit of a forked process without skipping any step of it. Each optimization is best-effort."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MADV_COLLAPSE = 25  # since Linux 6.1
_M_MXFAST = 1
_MAX_COPIED_KIB = 1 << 20  # a larger heap is mostly data, which interpreter shutdown does not touch


def copy_private_pages() -> None:
    """Copy the inherited private pages into huge pages, unless they exceed `_MAX_COPIED_KIB`.

    Interpreter shutdown writes to nearly every page, and one bulk copy is far cheaper than a page fault for each.
    """
    madvise = _get_libc_function("madvise")
    if not madvise:
        return
    if any(row[:1] == [b"RssAnon:"] and int(row[1]) > _MAX_COPIED_KIB for row in _read_proc_rows("status")):
        return
    size_t = sys.modules["ctypes"].c_size_t
    for row in _read_proc_rows("maps"):
        if row[1] == b"rw-p" and row[5:] in ([], [b"[heap]"]):
            start, end = (int(address, 16) for address in row[0].split(b"-"))
            madvise(size_t(start), size_t(end - start), _MADV_COLLAPSE)


def turn_off_fast_bins() -> None:
    """Disable glibc's fast bins.

    They defer coalescing the many small blocks that torch frees at exit, so each block would be loaded twice.
    """
    mallopt = _get_libc_function("mallopt")
    if mallopt:
        mallopt(_M_MXFAST, 0)


def _get_libc_function(name: str) -> "Any":
    """Return the libc function `name`, or None unless the job has already imported ctypes, as large runtimes do."""
    ctypes = sys.modules.get("ctypes")
    return ctypes and getattr(ctypes.CDLL(None), name, None)


def _read_proc_rows(name: str) -> "list[list[bytes]]":
    with open(f"/proc/self/{name}", "rb") as file:
        return [line.split() for line in file]
