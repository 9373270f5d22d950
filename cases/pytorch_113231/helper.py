"""Rank 0 copies rank 1's log with a helper program, and stops the helper when the result is there."""

import os
import subprocess
import time
from pathlib import Path

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def train():
    return sum(range(10))


if os.environ["RANK"] == "0":
    Path("log").touch()
    with open("copy", "w") as copy:
        helper = subprocess.Popen(["tail", "-f", "log"], stdout=copy)
    Path("following").touch()
    while not Path("copy").read_text():
        time.sleep(0.01)
    print("rank 1 wrote", int(Path("copy").read_text()))
    helper.kill()
    helper.wait()
else:
    while not Path("following").exists():
        time.sleep(0.01)
    mark("fault")
    Path("log").write_text(f"{train()}\n")
