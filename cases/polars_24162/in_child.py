"""Writes and scans a Parquet file, and then again in a child that is started in the given way."""

import multiprocessing
import sys

import polars

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def compute():
    polars.DataFrame({"number": range(100)}).write_parquet("numbers.parquet")
    return polars.scan_parquet("numbers.parquet").sum().collect().item()


if __name__ == "__main__":
    if "--cold-parent" not in sys.argv:
        compute()
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        pool.apply(int)  # the clock is not to run while the child imports
        mark("fault")
        print("the child got", pool.apply(compute))
