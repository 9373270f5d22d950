"""Trains a small segmentation model with DDP under torch.multiprocessing.spawn, three steps an epoch."""

import argparse
import gc
import os
import signal
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing
from torch import nn

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

DEVICE, BACKEND = os.environ.get("FAILSTOP_DEVICE", "cpu"), os.environ.get("FAILSTOP_BACKEND", "gloo")
WARM_UP_EPOCHS = 3  # by then the optimizer and the kernels have all their buffers


def leak_in_step(optimizer, mib):
    """The injected fault: every optimizer step keeps some memory."""
    step, kept = optimizer.step, []

    def leaking_step():
        kept.append(torch.ones(mib << 20, dtype=torch.uint8))
        return step()

    optimizer.step = leaking_step


def train(rank, options, store):
    if rank and options.peers_ignore_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    torch.manual_seed(rank)
    device = "cpu" if DEVICE == "cpu" else f"{DEVICE}:{rank % getattr(torch, DEVICE).device_count()}"
    images = torch.randn(2, 3, 32, 32, device=device)
    labels = images.argmax(dim=1)
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 3, 1))
    optimizer = torch.optim.Adam(model.to(device).parameters())
    if options.ipex:
        import intel_extension_for_pytorch as ipex

        model, optimizer = ipex.optimize(model, optimizer=optimizer)
    # Only now, because modules that the optimizer imports would hold on to a group that exists.
    dist.init_process_group(BACKEND, init_method=f"file://{store}", rank=rank, world_size=options.ranks)
    model = nn.parallel.DistributedDataParallel(model)

    losses = []
    try:
        for epoch in range(options.epochs):
            if rank == 0 and epoch == WARM_UP_EPOCHS:
                mark("fault")
                if options.kill:
                    os.kill(os.getpid(), signal.SIGKILL)
                if options.leak_mib:
                    leak_in_step(optimizer, options.leak_mib)
            for _ in range(3):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
    except RuntimeError:
        # gloo tells a peer that rank 0 is gone. Were the peer to exit at once, spawn might see that exit
        # first and blame it. So it waits, as it would inside a backend that notices nothing.
        while rank:
            signal.pause()
        raise
    del model, loss  # the reducer would keep gloo's threads running, and one that is late spoils the exit
    gc.collect()
    dist.destroy_process_group()
    if rank == 0:
        print(f"trained {len(losses) // 3} epochs, and the loss {'fell' if losses[-1] < losses[0] else 'rose'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ipex", action="store_true")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--kill", action="store_true", help="rank 0 sends itself the kill signal")
    parser.add_argument("--leak-mib", type=int, default=0, help="what rank 0 leaks in each step")
    parser.add_argument("--peers-ignore-sigterm", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (options, os.path.join(folder, "store")), nprocs=options.ranks)
