"""Prints the CPU seconds that `import torch` takes, and then calls the functions that `call=` may name."""

import time

start_cpu_s = time.process_time()
import torch  # noqa: E402, F401

print(time.process_time() - start_cpu_s, flush=True)


def forward():
    """torch defines functions with this name too."""


def train_step():
    forward()


train_step()
