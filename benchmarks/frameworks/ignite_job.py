"""Ignite with its own launcher and its Checkpoint handler. It resumes from the newest checkpoint."""

import sys
from pathlib import Path

import ignite.distributed as idist
import torch
import torch.distributed.nn  # DDP would import it after the join, and it would then keep the group alive
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest
from ignite.engine import Events, create_supervised_trainer
from ignite.handlers import Checkpoint, DiskSaver, global_step_from_engine


def train(rank, output_directory):
    model = idist.auto_model(build_model())
    optimizer = idist.auto_optim(torch.optim.Adam(model.parameters(), lr=0.01))
    trainer = create_supervised_trainer(model, optimizer, torch.nn.functional.mse_loss)
    state = {"trainer": trainer, "model": model, "optimizer": optimizer}
    saver = DiskSaver(output_directory, require_empty=False)
    checkpoint = Checkpoint(state, saver, global_step_transform=global_step_from_engine(trainer))
    trainer.add_event_handler(Events.EPOCH_COMPLETED, checkpoint)
    if paths := sorted(output_directory.glob("checkpoint_*.pt")):
        Checkpoint.load_objects(state, paths[-1])
    batches = [(build_batch(step, rank), torch.zeros(4, 1)) for step in range(SAVE_INTERVAL)]
    if trainer.state.epoch < STEP_COUNT // SAVE_INTERVAL:  # run() would start a finished engine again
        trainer.run(batches, max_epochs=STEP_COUNT // SAVE_INTERVAL)
    print_digest(model.parameters(), rank)


if __name__ == "__main__":
    with idist.Parallel(backend="gloo", nproc_per_node=2) as parallel:
        parallel.run(train, Path(sys.argv[1]))
