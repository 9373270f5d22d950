"""A worker saves a checkpoint. With --in-background a thread does, which is still at it when the worker is done."""

import multiprocessing
import sys
import threading
from pathlib import Path

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def save():
    if threading.current_thread() is not threading.main_thread():
        threading.main_thread().join()
    Path("last.checkpoint").touch()


worker = multiprocessing.get_context("fork").Process(
    target=lambda: threading.Thread(target=save).start() if "--in-background" in sys.argv else save()
)
mark("fault")
worker.start()
worker.join()
print(f"status {worker.exitcode}, {len(list(Path().glob('*.checkpoint')))} checkpoint(s)")
