"""Forks a child that logs. With --overlap, a thread is in the middle of a log record at that moment."""

import logging
import multiprocessing
import sys
import threading

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

formatting, forked = threading.Event(), threading.Event()


class SlowToFormat:
    def __str__(self):
        formatting.set()
        forked.wait()
        return "a metric"


logging.basicConfig()
if "--overlap" in sys.argv:
    threading.Thread(target=logging.warning, args=(SlowToFormat(),)).start()
    formatting.wait()
child = multiprocessing.get_context("fork").Process(target=logging.warning, args=("a line from the child",))
mark("fault")
child.start()
forked.set()
child.join()
print("the child left with status", child.exitcode)
