"""A child returns without a reply when it has no samples. The parent still holds both ends of the pipe."""

import multiprocessing
import os


def evaluate_samples(connection, samples):
    print(f"evaluator: pid {os.getpid()}", flush=True)
    if samples:
        connection.send(sum(samples) / len(samples))


if __name__ == "__main__":
    receiver, sender = multiprocessing.Pipe(duplex=False)
    multiprocessing.get_context("spawn").Process(target=evaluate_samples, args=(sender, [])).start()
    print(receiver.recv())
