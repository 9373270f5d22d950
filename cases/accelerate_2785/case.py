"""Only the main process calls gather_for_metrics, which is a collective. Its peer goes on to the next training step."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import TORCH_PIN, current

ACCELERATE = current("accelerate==1.16.0", TORCH_PIN)


def build_job(gather_on):
    return Job(f"train.py --gather-on={gather_on}", ranks=2)


case = Case(
    claim="gather_for_metrics returns, provided that every process calls it.",
    source="https://github.com/huggingface/accelerate/issues/2785",
    package="accelerate",
    kind=Kind.OUT_OF_STEP,
    realism=Realism.REAL,
    caveat="The mistake is the caller's, as the reporter found.",
    job=build_job("all"),
    expect=Completes(within=5, proof="^step 1 has 2 losses "),
    arms={
        "reported": Arm(ACCELERATE, job=build_job("main"), shows=Hang(stack=r"\bgather_for_metrics ")),
        "fixed": Arm(ACCELERATE, cures="reported"),
        "control": Arm(ACCELERATE, job=build_job("none"), expect=Completes(within=5, proof="^step 1 has 1 losses ")),
    },
)
