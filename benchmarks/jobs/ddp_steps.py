"""A rank that times a batch of DDP steps for each step count that it reads from the Unix socket at argv[1]."""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist

socket_path = sys.argv[1]
dist.init_process_group("gloo", init_method=f"file://{socket_path}.store", rank=int(os.environ["RANK"]), world_size=2)
layers = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, labels = torch.randn(64, 128), torch.randint(10, (64,))


def train_step():
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()


with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(socket_path)
    for line in connection.makefile():
        dist.barrier()
        start_cpu_s, start_wall_s = time.process_time(), time.monotonic()
        for _ in range(int(line)):
            train_step()
        connection.sendall(f"{time.process_time() - start_cpu_s} {time.monotonic() - start_wall_s}\n".encode())
model = None  # otherwise gloo's threads run on into the interpreter's exit, and may abort it
dist.destroy_process_group()
