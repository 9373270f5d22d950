"""Hugging Face's Trainer. It resumes from the checkpoint that get_last_checkpoint finds."""

import sys

import torch
from common import SAVE_INTERVAL, STEP_COUNT, build_batch, build_model, print_digest
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = build_model()

    def forward(self, features):
        return {"loss": self.model(features).square().mean()}


arguments = TrainingArguments(
    sys.argv[1],
    max_steps=STEP_COUNT,
    save_steps=SAVE_INTERVAL,
    save_total_limit=1,
    per_device_train_batch_size=4,
    learning_rate=0.01,
    use_cpu=True,
    ddp_backend="gloo",
    report_to=[],
    disable_tqdm=True,
)
samples = [{"features": row} for step in range(STEP_COUNT) for rank in range(2) for row in build_batch(step, rank)]
regressor = Regressor()
Trainer(regressor, arguments, train_dataset=samples).train(resume_from_checkpoint=get_last_checkpoint(sys.argv[1]))
print_digest(regressor.parameters(), arguments.process_index)
