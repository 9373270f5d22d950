"""Lightning writes a checkpoint to TMPDIR and then moves it. Across file systems the move is a copy, and not atomic."""

from failstop.model import Arm, Case, Completes, Job, Kind, Need, Realism, ResumeFailed, Resumes
from failstop.stock import LIGHTNING

PROOF = "^step 4 has bias "
EMPTY_CHECKPOINT = ("UnpicklingError: .* not in the zipfile format", "in resume_start$")  # how torch rejects 0 bytes


def build_job(temporary_directory):
    return Job(
        f"fit.py {{output_directory}} {temporary_directory}",
        preload=("pytorch_lightning",),
        needs=(Need.NAMESPACES,),  # a kill leaves the temporary file, so /dev/shm has to be private
    )


case = Case(
    claim="A fit resumes after a kill during a save, even if TMPDIR is on another file system.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/21253",
    package="pytorch-lightning",
    kind=Kind.RESTART,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The report is of the write to TMPDIR; the truncated checkpoint is our finding. The cure is to set TMPDIR.",
    job=build_job("/dev/shm"),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "unfixed": Arm(LIGHTNING, shows=ResumeFailed(output=EMPTY_CHECKPOINT), unfixed=True),
        "fixed": Arm(LIGHTNING, job=build_job("{output_directory}"), cures="unfixed"),
        "control": Arm(LIGHTNING, expect=Completes(within=10, proof=PROOF)),
    },
)
