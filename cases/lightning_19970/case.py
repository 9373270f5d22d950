"""Lightning opens the checkpoint's final path for writing, so a kill during a save leaves a truncated file there."""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import pin_releases


def build_environment(version):
    # 2.3.3 imports pkg_resources, which later setuptools have dropped.
    return pin_releases(
        f"pytorch-lightning=={version}", "torch==2.13.0", "setuptools==80.9.0", python="3.11.7", date="2027-01-01"
    )


PROOF = "^step 4 has bias "

case = Case(
    claim="A fit resumes after a kill at any point of a checkpoint save.",
    source="https://github.com/Lightning-AI/pytorch-lightning/issues/19970",
    fix="https://github.com/Lightning-AI/pytorch-lightning/pull/20011",
    package="pytorch-lightning",
    kind=Kind.RESTART,
    realism=Realism.INJECTED,
    caveat="TMPDIR is on the checkpoint's file system, which the fix needs; see lightning_21253.",
    job=Job("fit.py {output_directory} {output_directory}", preload=("pytorch_lightning",)),
    expect=Resumes(within=10, proof=PROOF, compare=PROOF),
    arms={
        "reported": Arm(build_environment("2.3.3"), shows=ResumeFailed(output=("^EOFError", r"in resume_start$"))),
        "fixed": Arm(build_environment("2.4.0"), cures="reported"),
        "control": Arm(build_environment("2.4.0"), expect=Completes(within=10, proof=PROOF)),
    },
)
