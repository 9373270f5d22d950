"""Trains a linear model with DDP on two ranks, under any launcher, until --steps or for ever."""

import argparse
import datetime
import itertools
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # DDP would import it after the join, and it would then hold on to the group

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

DEVICE, BACKEND = os.environ.get("FAILSTOP_DEVICE", "cpu"), os.environ.get("FAILSTOP_BACKEND", "gloo")
RANK_VARIABLES = ("RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PADDLE_TRAINER_ID", "SLURM_PROCID")


class Samples(torch.utils.data.IterableDataset):
    def __iter__(self):
        for index in itertools.count():
            if index == 1:
                mark("fault")  # for the control; in the other cells the injection starts the clock
            time.sleep(0.05)  # as slow as a disk, so that a rank which trains on does not take a whole core
            yield torch.randn(8)


def collate_as_lists(samples):
    """A rank fetches a tensor's memory from its worker, which races with the worker's death. A list is copied."""
    return [sample.tolist() for sample in samples]


def batches(options):
    collate = collate_as_lists if options.copy_batches else None
    return torch.utils.data.DataLoader(Samples(), batch_size=2, num_workers=options.workers, collate_fn=collate)


def meet(rank):
    """Neither rank goes to join before the other has started up, so that a fault at the join finds both there."""
    Path(f"rank{rank}.started").touch()
    while not Path(f"rank{1 - rank}.started").exists():
        time.sleep(0.01)


def select_device(rank):
    if DEVICE == "cpu":
        return torch.device("cpu")
    return torch.device(DEVICE, rank % getattr(torch, DEVICE).device_count())


def prepare_join(rank):
    if BACKEND == "nccl" and select_device(0) == select_device(1):
        # NCCL refuses two ranks with the same host and GPU, so each rank emulates a host of its own.
        os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_NET="Socket")
    meet(rank)


def train(rank, options):
    device = select_device(rank)
    if DEVICE != "cpu":
        getattr(torch, DEVICE).set_device(device)
    layer = torch.nn.Linear(8, 1, device=device)
    prepare_join(rank)
    dist.init_process_group(BACKEND, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=options.timeout))
    model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(batches(options), 1):
        optimizer.zero_grad()
        model(torch.as_tensor(batch, device=device)).square().mean().backward()
        optimizer.step()
        if step == options.steps:
            break
    if rank == 0:
        print(f"trained {step} steps on {dist.get_world_size()} ranks")
    del model  # its reducer would keep gloo's threads running into the interpreter's exit
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", choices=["spawn", "ddp", "ddp_spawn"], help="start the ranks itself, in this way")
    parser.add_argument("--steps", type=int, default=-1)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--copy-batches", action="store_true", help="pass batches by value, not in shared memory")
    parser.add_argument("--timeout", type=int, default=10, help="of the process group, in seconds")
    options = parser.parse_args()
    if options.start == "spawn":
        torch.multiprocessing.spawn(train, (options,), nprocs=2)
    elif options.start:
        import with_lightning

        with_lightning.train(batches(options), options, [select_device(0), select_device(1)], BACKEND, prepare_join)
    else:
        train(next(int(os.environ[name]) for name in RANK_VARIABLES if name in os.environ), options)
