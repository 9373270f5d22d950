"""Reads samples through two DataLoader workers. One sample of worker 1 is not a number."""

import os

import torch

ROWS = ["0.5", "1.5", "2.5", "n/a", "4.5", "5.5"]


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return float(ROWS[index])


def log_worker(index):
    print(f"worker {index}: pid {os.getpid()}", flush=True)


if __name__ == "__main__":
    print(sum(torch.utils.data.DataLoader(Samples(), num_workers=2, worker_init_fn=log_worker)))
