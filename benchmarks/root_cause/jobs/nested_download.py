"""Holds the lock of a dataset while it runs a converter that takes the same lock."""

import fcntl
import subprocess
import sys

with open("dataset.lock", "w") as lock_file:
    print("step: lock the dataset", flush=True)
    fcntl.flock(lock_file, fcntl.LOCK_EX)
    if "--convert" not in sys.argv:
        subprocess.run([sys.executable, __file__, "--convert"], check=True)
