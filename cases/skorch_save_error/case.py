"""Checkpoint passes the error of a save to its sink, which by default does nothing. fit catches KeyboardInterrupt."""

import signal
from dataclasses import replace

from failstop.model import Arm, Case, Completes, Fails, Finding, Job, Kind, Realism, Symptom
from failstop.stock import TORCH_PIN, current

SKORCH = current("skorch==1.4.0", TORCH_PIN)
DISK_FULL, INTERRUPT = "disk-full:save", "SIGINT:step=2"
SILENT_SUCCESS = (Finding.FALSE_SUCCESS, Finding.WRONG_ERROR)


def build_job(options="", inject=None):
    return Job(f"fit.py {{output_directory}} {options}", inject=inject, preload=("skorch", "torch._dynamo"))


CONTROL = Arm(SKORCH, job=build_job(), expect=Completes(within=10, proof="^fit returned after 3 epochs$"))

case = Case(
    claim="A fit whose checkpoint cannot be written fails with the writer's error.",
    source="https://github.com/skorch-dev/skorch/blob/master/skorch/callbacks/training.py",
    package="skorch",
    kind=Kind.LOST_ERROR,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="skorch catches the error on purpose. The cure is a sink that raises it.",
    job=build_job(inject=DISK_FULL),
    expect=Fails(within=10, status=1, error="^RuntimeError: .*iostream error$"),  # torch.save omits the errno
    arms={
        "unfixed": Arm(SKORCH, shows=Symptom(SILENT_SUCCESS, output="^fit returned after 3 epochs$"), unfixed=True),
        "fixed": Arm(SKORCH, job=build_job("--raise-save-errors", DISK_FULL), cures="unfixed"),
        "control": CONTROL,
    },
)
skorch_interrupt = replace(
    case,
    claim="A fit that is ended by SIGINT does not exit with status 0.",
    source="https://github.com/skorch-dev/skorch/blob/master/skorch/net.py",
    kind=Kind.FALSE_SUCCESS,
    caveat="skorch catches KeyboardInterrupt on purpose. The cure is the signal's default action.",
    job=build_job(inject=INTERRUPT),
    expect=Fails(within=10, error="^KeyboardInterrupt$", cause_signal=signal.SIGINT),
    arms={
        "unfixed": Arm(SKORCH, shows=Symptom(SILENT_SUCCESS, output="^fit returned after 2 epochs$"), unfixed=True),
        "fixed": Arm(SKORCH, job=build_job("--default-sigint", INTERRUPT), cures="unfixed"),
        "control": CONTROL,
    },
)
