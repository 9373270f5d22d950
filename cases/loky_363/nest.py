"""Sums squares in a worker. With --nested, that worker has one of its own."""

import sys

import loky

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def executor():
    return loky.get_reusable_executor(max_workers=1, timeout=300)  # joblib's timeout for idle workers


def total(nested):
    return sum((executor().map if nested else map)(lambda number: number * number, range(4)))


result = executor().submit(total, "--nested" in sys.argv).result()
mark("fault")
print("sum", result)
