"""The report's loop: for each model class and each seed, build a model with checkpoints and fit it under DDP.

Run it in an empty folder. Left alone, the ranks collide in about one fit in a hundred, so here they take
turns to build each model. With --force-race they overlap once, at the first switch of class:

    rank 1 finds no work directory, and is held just before its mkdir
    rank 0 builds its model, which makes the directory, and then stays busy
    rank 1 goes on
"""

import argparse
import gc
import os
import sys
import time
from pathlib import Path

import numpy
import pytorch_lightning as pl
import torch
from darts import TimeSeries
from darts.models import NHiTSModel, TFTModel, TiDEModel

try:
    from failstop_probe import mark
except ImportError:  # run by hand
    mark = print

RANK = int(os.environ.get("LOCAL_RANK", 0))
DEVICE = os.environ.get("FAILSTOP_DEVICE", "cpu")  # Lightning takes its usual backend
MODELS = {
    NHiTSModel: {"layer_widths": 8},
    TiDEModel: {"hidden_size": 8},
    TFTModel: {"hidden_size": 8, "add_relative_index": True},
}
CONTESTED = Path(TiDEModel.__name__).absolute()


def wait_for(*signs):
    give_up = time.monotonic() + 300
    while not any(os.path.exists(sign) for sign in signs):
        if time.monotonic() > give_up:
            mark("missed", f"rank {RANK} waited in vain for {signs}")
            sys.exit(1)
        time.sleep(0.01)


def hold_mkdir(event, arguments):
    """An audit hook. It delays the real os.mkdir, and changes nothing else."""
    if event == "os.mkdir" and str(arguments[0]) == str(CONTESTED) and not CONTESTED.exists():
        Path("held").touch()
        wait_for(CONTESTED)


def build(model_class, name, work_dir):
    ddp = {"accelerator": DEVICE, "devices": 2, "strategy": "ddp_find_unused_parameters_true"}
    model = model_class(
        input_chunk_length=8,
        output_chunk_length=4,
        n_epochs=1,
        model_name=name,
        work_dir=str(work_dir),
        save_checkpoints=True,
        force_reset=True,
        pl_trainer_kwargs={**ddp, "enable_model_summary": False},
        **MODELS[model_class],
    )
    Path(f"{name}.built{RANK}").touch()
    return model


def build_in_turn(model_class, name, work_dir):
    if RANK == 1:
        wait_for(f"{name}.built0")
    return build(model_class, name, work_dir)


def build_in_race(model_class, name, work_dir):
    if RANK == 1:
        sys.addaudithook(hold_mkdir)
        return build(model_class, name, work_dir)
    wait_for("held", f"{name}.built1")
    model = build(model_class, name, work_dir)
    wait_for(f"{name}.built1")  # busy elsewhere: in a collective, gloo would notice rank 1's death first
    return model


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--force-race", action="store_true")
parser.add_argument("--make-dirs-first", action="store_true", help="the cure")
options = parser.parse_args()

series = TimeSeries.from_values(numpy.sin(numpy.arange(48, dtype="float32") / 3))
runs = [(model_class, seed) for model_class in MODELS for seed in range(2)]
if options.make_dirs_first:
    for model_class, seed in runs:
        Path(model_class.__name__, f"{model_class.__name__}-{seed}").mkdir(parents=True, exist_ok=True)

for model_class, seed in runs:
    pl.seed_everything(seed)
    work_dir = Path(model_class.__name__).absolute()
    at_switch = work_dir == CONTESTED and seed == 0
    if at_switch and RANK == 1:
        mark("fault")
    schedule = build_in_race if at_switch and options.force_race else build_in_turn
    schedule(model_class, f"{work_dir.name}-{seed}", work_dir).fit(series, val_series=series, verbose=False)

if RANK == 0:
    print(f"fitted {len(runs)} models, with {len(list(Path().glob('*/*/checkpoints/last-*')))} checkpoints")

# Lightning leaves gloo's threads running, and one that is late aborts the interpreter's exit.
gc.collect()
torch.distributed.destroy_process_group()
