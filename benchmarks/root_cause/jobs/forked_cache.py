"""Forks a reader while a thread holds the lock of a cache."""

import multiprocessing
import os
import threading

cache_lock, is_refreshing, has_forked = threading.Lock(), threading.Event(), threading.Event()


def refresh_cache():
    with cache_lock:
        is_refreshing.set()
        has_forked.wait()


def read_cache():
    print(f"reader: pid {os.getpid()}", flush=True)
    with cache_lock:
        print("read the cache")


threading.Thread(target=refresh_cache).start()
is_refreshing.wait()
reader = multiprocessing.get_context("fork").Process(target=read_cache)
reader.start()
has_forked.set()
reader.join()
