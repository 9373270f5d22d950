"""A loop over Darts models and seeds under Lightning DDP dies when it switches to the next model class.

Upstream has no diagnosis. We found that every rank tests for the work directory and then makes it, so one
can lose with FileExistsError. The report's message is that of Lightning's observer of child processes.
"""

from failstop.model import Arm, Case, Completes, Environment, Fails, Hang, Job, Kind, Realism, WrongStatus
from failstop.stock import TORCH_PIN, current

DARTS = current("darts[torch]==0.48.1", "pytorch-lightning==2.6.6", TORCH_PIN)


def lightning(version):
    # These releases import pkg_resources, which later setuptools have dropped. They share IPEX's torch, to save disk.
    pins = (f"pytorch-lightning=={version}", "torch==2.8.0", "numpy==2.3.2", "setuptools==80.9.0")
    return Environment(f"lightning-{version}", python="3.11.7", pins=pins, date="2025-08-12")


def job(command):
    return Job(command, portable=True)


CHILD_DIED = r"Child process with PID \d+ terminated with code 1\b"

case = Case(
    claim="A loop over three Darts model classes and two seeds completes under DDP.",
    source="https://github.com/unit8co/darts/issues/2519",
    package="darts",
    kind=Kind.OUT_OF_STEP,
    for_new_releases="reported",
    realism=Realism.REAL,
    caveat="The race is Darts' own, and the job forces its timing. That the reporter met it is our inference.",
    job=job("sweep.py --force-race"),
    expect=Completes(within=60, proof=r"^fitted 6 models, with 6 checkpoints$"),  # four of the fits follow the mark
    arms={
        "reported": Arm(
            DARTS, shows=WrongStatus(status=-9, output=(CHILD_DIED, r"FileExistsError: .*TiDEModel'")), unfixed=True
        ),
        "fixed": Arm(DARTS, job=job("sweep.py --force-race --make-dirs-first"), cures="reported"),
        "control": Arm(DARTS, job=job("sweep.py")),
    },
)

nested_loop_early_death = Case(
    claim="When a rank that Lightning started dies before it joins the group, the main rank exits.",
    source="https://github.com/unit8co/darts/issues/2519",
    fix="https://github.com/Lightning-AI/pytorch-lightning/pull/18218",
    package="pytorch-lightning",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    job=job("early_death.py --fail"),
    expect=Fails(within=5 + 5, status=-9, error=CHILD_DIED),  # the observer polls every 5 s, then kills all
    arms={
        "broken": Arm(lightning("2.0.9"), shows=Hang(output="FileNotFoundError", stack=r"^init_process_group \(")),
        "fixed": Arm(lightning("2.1.0"), cures="broken"),
        "control": Arm(
            lightning("2.1.0"), job=job("early_death.py"), expect=Completes(within=15, proof=r"^trained 4 steps$")
        ),
    },
)
