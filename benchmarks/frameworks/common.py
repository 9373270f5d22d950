"""What the jobs share: a small deterministic model and data set, and the line that `--compare` reads."""

import hashlib

import torch

STEP_COUNT, SAVE_INTERVAL = 6, 2


def build_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))


def build_batch(step, rank):
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(2 * step + rank))


def print_digest(tensors, rank):
    content = b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)
    if rank == 0:
        print(f"digest {hashlib.sha256(content).hexdigest()[:12]}")
