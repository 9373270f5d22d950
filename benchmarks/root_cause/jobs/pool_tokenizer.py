"""Tokenizes documents in a pool. One document is not UTF-8."""

import multiprocessing
import os


def count_tokens(name, content):
    print(f"{name}: pid {os.getpid()}", flush=True)
    return len(content.decode().split())


if __name__ == "__main__":
    documents = [("first", b"a b c"), ("second", b"caf\xe9 noir"), ("third", b"d e")]
    with multiprocessing.Pool(2) as pool:
        print(sum(pool.starmap(count_tokens, documents, chunksize=1)))
