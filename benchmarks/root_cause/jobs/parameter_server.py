"""Rank 0 averages the gradients that rank 1 sends over a socket. The third batch of rank 1 is empty."""

import os
import time
from multiprocessing.connection import Client, Listener

rank = int(os.environ["RANK"])
print(f"rank {rank}: pid {os.getpid()}", flush=True)
if rank == 0:
    with Listener("server.socket") as listener:
        open("server.ready", "w").close()
        connection = listener.accept()
        while True:
            connection.send(connection.recv() / 2)
else:
    while not os.path.exists("server.ready"):
        time.sleep(0.01)
    with Client("server.socket") as connection:
        for batch in ([1, 2], [3], []):
            connection.send(sum(batch) / len(batch))
            connection.recv()
