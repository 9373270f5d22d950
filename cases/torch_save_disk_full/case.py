"""Given a path, torch.save writes through a C++ stream, whose exception has no errno."""

from failstop.model import Arm, Case, Completes, Fails, Job, Kind, Realism, WrongError
from failstop.stock import TORCH

SAVE, DISK_FULL = "save.py {output_directory}", "disk-full:save"

case = Case(
    claim="When the disk is full, torch.save says so.",
    source="https://github.com/pytorch/pytorch/blob/main/torch/serialization.py",
    package="torch",
    kind=Kind.MASKED_CAUSE,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="Users have reported the unclear error, as in pytorch#10577. The cure is to give torch.save a file object.",
    job=Job(SAVE, inject=DISK_FULL),
    expect=Fails(within=10, status=1, error="No space left on device"),
    arms={
        "unfixed": Arm(TORCH, shows=WrongError(output="^RuntimeError: .*iostream error$"), unfixed=True),
        "fixed": Arm(TORCH, job=Job(f"{SAVE} --file-object", inject=DISK_FULL), cures="unfixed"),
        "control": Arm(TORCH, job=Job(SAVE), expect=Completes(within=10, proof="^saved 100000 weights$")),
    },
)
