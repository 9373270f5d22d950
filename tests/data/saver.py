"""Trains for six steps and saves after every second one. Usage: saver.py DIRECTORY [MISTAKE]"""

import json
import os
import random
import signal
import sys
from pathlib import Path

directory, mistake = Path(sys.argv[1]), "".join(sys.argv[2:])
path, temporary_path = directory / "checkpoint.json", directory / "checkpoint.tmp"


def write_in_parts(target, state):
    content = json.dumps(state).encode().ljust(120)
    with open(target, "xb" if mistake == "exclusive" else "wb", buffering=0) as file:
        for start in range(0, len(content), 20):
            file.write(content[start : start + 20])


def save_state(state):
    if mistake == "momentum":
        state = state | {"momentum": 0}
    if mistake == "delete-first":
        path.unlink(missing_ok=True)
    if mistake in ("in-place", "swallow", "hang"):
        write_in_parts(path, state)
        return
    write_in_parts(temporary_path, state | {"weight": 0} if mistake == "two-files" else state)
    os.replace(temporary_path, path)
    if mistake == "two-files":
        temporary_path.write_text(str(state["weight"]))
        os.replace(temporary_path, directory / "weight")


def load_state():
    initial_state = {"step": 0, "weight": random.getrandbits(60) if mistake == "unseeded" else 1, "momentum": 0}
    if not path.exists():
        return initial_state
    try:
        state = json.loads(path.read_text())
    except ValueError:
        if mistake == "hang":
            signal.pause()
        if mistake == "swallow":
            return initial_state
        raise
    if mistake == "two-files" and (directory / "weight").exists():
        state["weight"] = int((directory / "weight").read_text())
    return state


state = load_state()
for step in range(state["step"] + 1, 7):
    momentum = state["momentum"] + step
    state = {"step": step, "weight": 3 * state["weight"] + momentum, "momentum": momentum}
    print("step", step, "weight", state["weight"])
    if step % 2 == 0:
        save_state(state)
print("digest", state["weight"])
