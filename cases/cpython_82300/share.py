"""Shares a number with readers that are programs of their own, one after another."""

import subprocess
import sys
from multiprocessing.shared_memory import SharedMemory

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

if sys.argv[1] == "--read":
    segment = SharedMemory(sys.argv[2], **({"track": False} if sys.version_info >= (3, 13) else {}))
    print(segment.buf[0])
    segment.close()
    sys.exit()

segment = SharedMemory(create=True, size=1)
segment.buf[0] = 7
mark("fault")
# A reader's tracker inherits its output, so the end of that is the end of both.
reader = [sys.executable, __file__, "--read", segment.name]
print("the readers saw", [int(subprocess.check_output(reader)) for _ in range(int(sys.argv[1]))])
segment.close()
segment.unlink()
