"""Finishes training, and never tells its non-daemon uploader thread to stop."""

import queue
import threading

metrics = queue.Queue()


def upload_metrics():
    while (metric := metrics.get()) is not None:
        print("uploaded", metric, flush=True)


threading.Thread(target=upload_metrics, name="uploader").start()
for step in range(3):
    metrics.put(1 / (step + 1))
    print(f"step {step}", flush=True)
