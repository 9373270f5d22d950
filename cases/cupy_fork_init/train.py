"""Sets up Chainer's MultiprocessParallelUpdater on two GPUs, and shuts it down again."""

import argparse
import multiprocessing
import sys

import chainer
import numpy

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print


def use(device):
    chainer.cuda.get_device_from_id(device).use()


def try_in_child(device):
    """The cure for a bad device. It takes a child, because the parent must not touch CUDA before it forks."""
    child = multiprocessing.Process(target=use, args=(device,))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(child.exitcode)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--init-cuda-first", action="store_true")
parser.add_argument("--devices", type=int, nargs="+", default=[0, 1])
parser.add_argument("--try-devices", action="store_true")
options = parser.parse_args()

chainer.cuda.check_cuda_available()  # only that CuPy was imported; this initialises nothing
samples = [(numpy.ones(4, "float32"), numpy.int32(0))] * 16
iterators = [chainer.iterators.SerialIterator(samples, batch_size=8) for _ in options.devices]
optimizer = chainer.optimizers.SGD()
optimizer.setup(chainer.links.Classifier(chainer.links.Linear(None, 2)))
if options.init_cuda_first:
    use(options.devices[0])

mark("fault")
if options.try_devices:
    for device in options.devices:
        try_in_child(device)
updater = chainer.training.updaters.MultiprocessParallelUpdater(iterators, optimizer, devices=options.devices)
updater.setup_workers()
workers = multiprocessing.active_children()
updater.finalize()
print("the workers met and left with statuses", [worker.exitcode for worker in workers])
