"""To count tokens, Trainer gathers the whole input of each rank, although their sequence lengths may differ."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, WrongStatus
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(
        f"transformers=={version}", "accelerate==0.29.3", "torch==2.13.0", python="3.11.7", date="2027-01-01"
    )


def build_job(sequence_lengths):
    return Job(f"train.py {sequence_lengths}", ranks=2, env={"HF_HUB_OFFLINE": "1"})


case = Case(
    claim="Trainer counts the input tokens when the ranks' batches have different sequence lengths.",
    source="https://github.com/huggingface/transformers/pull/29099",
    fix="https://github.com/huggingface/transformers/pull/29099",
    package="transformers",
    kind=Kind.OUT_OF_STEP,
    realism=Realism.REAL,
    caveat="The report is of a hang. gloo detects the different sizes, and aborts.",
    job=build_job("7 3"),
    expect=Completes(within=10, proof="^rank 0 counted 20 tokens$"),
    arms={
        # The inputs are 7 and 3 tokens of 8 bytes, and gloo sends each in two halves.
        "reported": Arm(build_environment("4.39.3"), shows=WrongStatus(status=-6, output=r"op\.nbytes\. 28 vs 12")),
        "fixed": Arm(build_environment("4.40.0"), cures="reported"),
        "control": Arm(build_environment("4.40.0"), job=build_job("5 5")),
    },
)
