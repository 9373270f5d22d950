"""Sums a large array with JAX, and then again in a child that is started in the given way."""

import multiprocessing
import sys

import jax.numpy

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def compute():
    return int(jax.numpy.ones(1 << 20).sum())


if __name__ == "__main__":
    if "--cold-parent" not in sys.argv:
        compute()
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        pool.apply(int)  # the clock is not to run while the child imports
        mark("fault")
        print("the child got", pool.apply(compute))
