"""The ranks pass tensors of different sizes. gloo aborts with an assertion that speaks only of its own buffers."""

from failstop.model import Arm, Case, Completes, Environment, Fails, Job, Kind, Realism, WrongError
from failstop.stock import TORCH

TORCH_2_8 = Environment("torch-2.8.0", python="3.11.7", pins=("torch==2.8.0", "numpy==2.3.2"), date="2025-08-12")

case = Case(
    claim="When the ranks disagree about a tensor's size, the error says so.",
    source="https://github.com/pytorch/gloo/pull/456",
    fix="https://github.com/pytorch/gloo/pull/456",
    package="torch",
    kind=Kind.OUT_OF_STEP,
    realism=Realism.REAL,
    job=Job("broadcast.py 64 4", ranks=2),
    expect=Fails(within=10, error="size doesn't match|collective mismatch"),
    arms={
        "reported": Arm(TORCH_2_8, shows=WrongError(output=r"op\.preamble\.length <= op\.nbytes")),
        "fixed": Arm(TORCH, cures="reported"),
        "control": Arm(
            TORCH, job=Job("broadcast.py 4 4", ranks=2), expect=Completes(within=10, proof="^rank 1 has 4$")
        ),
    },
)
