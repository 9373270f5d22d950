"""Terminates its monitor process after the warm-up, as intended. Then the trainer process exits on a bad option."""

import multiprocessing
import os
import sys
import time


def train_model(precision):
    print(f"trainer: pid {os.getpid()}", flush=True)
    if precision not in ("fp32", "bf16"):
        print(f"unsupported precision {precision}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    monitor = multiprocessing.Process(target=time.sleep, args=(600,))
    monitor.start()
    time.sleep(0.5)  # the warm-up
    monitor.terminate()
    monitor.join()
    trainer = multiprocessing.Process(target=train_model, args=("fp8",))
    trainer.start()
    trainer.join()
    sys.exit(1 if trainer.exitcode else 0)
