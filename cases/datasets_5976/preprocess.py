"""Squares twenty rows in two workers."""

import datasets

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def square(row):
    return {"square": row["number"] ** 2}


if __name__ == "__main__":
    rows = datasets.Dataset.from_dict({"number": list(range(20))})
    mark("fault")
    print("\nsum", sum(rows.map(square, num_proc=2)["square"]))
