"""A child process copies an array to the GPU and back. Copies need no kernel, and so no CUDA toolkit."""

import argparse
import multiprocessing
import sys

import cupy
import numpy

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def round_trip():
    return cupy.asarray(numpy.arange(4)).get().tolist()


def report():
    print("the child read back", round_trip())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start_method", choices=["fork", "spawn"])
    parser.add_argument("--init-cuda-first", action="store_true")
    options = parser.parse_args()
    context = multiprocessing.get_context(options.start_method)
    # Either way the GPU is tried before the mark, so that a driver that does not work is no finding.
    if options.init_cuda_first:
        round_trip()
    else:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(round_trip)
    child = context.Process(target=report)
    mark("fault")
    child.start()
    child.join()
    sys.exit(child.exitcode)
