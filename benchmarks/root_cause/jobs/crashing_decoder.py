"""A child dereferences a null pointer in native code, and the parent waits for its queue."""

import ctypes
import multiprocessing
import os


def decode_frames(frames):
    print(f"decoder: pid {os.getpid()}", flush=True)
    frames.put(ctypes.string_at(0))


if __name__ == "__main__":
    frames = multiprocessing.Queue()
    decoder = multiprocessing.Process(target=decode_frames, args=(frames,))
    decoder.start()
    print(len(frames.get()))
