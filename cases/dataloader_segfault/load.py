"""Reads 16 samples through a DataLoader with one worker, and checks every one."""

import argparse
import functools
import importlib
import mmap
import multiprocessing

import numpy

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

SAMPLES, WIDTH = 16, 4
LOADERS = {"paddle": "paddle.io", "torch": "torch.utils.data"}


class Rows:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index].copy()


def local_class():
    class LocalRows(Rows):
        pass

    return LocalRows


def wait_for(event, worker_id):
    event.wait()


def place_in_memory(rows, dontfork):
    # In the middle of 1 GiB: a worker soon maps something else into a small hole, and then reads garbage.
    region = mmap.mmap(-1, 1 << 30, flags=mmap.MAP_PRIVATE)
    placed = numpy.ndarray(rows.shape, rows.dtype, buffer=region, offset=len(region) // 2)
    placed[:] = rows
    if dontfork:
        region.madvise(mmap.MADV_DONTFORK)  # the injected fault: libibverbs does this to registered memory
    return placed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=LOADERS)
    parser.add_argument("start_method", choices=["fork", "spawn"])
    parser.add_argument("--dontfork", action="store_true")
    parser.add_argument("--local-class", action="store_true")
    options = parser.parse_args()
    data = importlib.import_module(LOADERS[options.framework])
    multiprocessing.set_start_method(options.start_method, force=True)

    truth = numpy.arange(1, SAMPLES * WIDTH + 1, dtype="float32").reshape(SAMPLES, WIDTH)
    dataset = (local_class() if options.local_class else Rows)(place_in_memory(truth, options.dontfork))
    # A loader raises from its SIGCHLD handler, wherever the main thread is. Inside one of its queues, that
    # leaves a lock held and the exit hangs. So there is one worker, and it waits until the loader is set up.
    set_up = multiprocessing.Event()
    loader = data.DataLoader(dataset, batch_size=2, num_workers=1, worker_init_fn=functools.partial(wait_for, set_up))
    mark("fault")
    batches = iter(loader)
    set_up.set()
    loaded = numpy.concatenate([batch.numpy() for batch in batches])
    print(f"loaded {len(loaded)} samples, {(loaded != truth).any(axis=1).sum()} wrong")
