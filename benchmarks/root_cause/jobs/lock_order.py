"""Two threads take two locks in opposite orders."""

import threading

model_lock, metrics_lock, overlap = threading.Lock(), threading.Lock(), threading.Barrier(2)


def report_metrics():
    with metrics_lock:
        overlap.wait()
        with model_lock:
            print("reported")


threading.Thread(target=report_metrics, daemon=True).start()
with model_lock:
    print("step 0", flush=True)
    overlap.wait()
    with metrics_lock:
        print("updated")
