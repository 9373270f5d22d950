"""Restores line buffering on a job's standard streams after the fault.

Until then failstop runs Python unbuffered, so that no text stays in a buffer across the fault. But unbuffered ranks
that share a stream interleave the pieces of each print(), which could split the line that the verdict depends on.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from failstop.probe import failstop_probe as probe
else:
    import failstop_probe as probe


def install_hooks() -> None:
    if "-u" not in getattr(sys, "orig_argv", ())[1:2]:  # the job did not request unbuffered output itself
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                _buffer_after_fault(stream)


def _buffer_after_fault(stream: "Any") -> None:
    # Bind these now, because the interpreter clears module globals before its final writes at shutdown.
    original_write, environ, lstat = stream.write, os.environ, os.lstat
    variable, suffix = probe.MARKS_VARIABLE, probe.FAULT_SUFFIX

    def write(text: str) -> "Any":
        try:
            lstat(environ[variable] + suffix)
            stream.reconfigure(line_buffering=True, write_through=False)
        except (KeyError, OSError):
            return original_write(text)
        if stream.__dict__.get("write") is write:
            del stream.write
        return original_write(text)

    stream.write = write
