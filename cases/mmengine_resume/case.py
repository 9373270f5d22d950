"""resume=True loads the checkpoint that the file last_checkpoint names.

CheckpointHook empties that file before it writes the new name. With max_keep_ckpts=1, it also deletes the checkpoint
that the file names before it writes the next one.
"""

from failstop.model import Arm, Case, Completes, Job, Kind, Realism, ResumeFailed, Resumes
from failstop.stock import TORCH_PIN, current

MMENGINE = current("mmengine==0.10.7", TORCH_PIN)
PROOF = "^final weight "
# Without this variable, torch refuses every checkpoint of this release.
LOAD_ANY_PICKLE = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}


def build_job(options=""):
    preload = ("mmengine.runner", "torch._dynamo")
    return Job(f"train.py {{output_directory}} {options}", env=LOAD_ANY_PICKLE, preload=preload)


def build_case(claim, options, error_pattern):
    return Case(
        claim=claim,
        source="https://github.com/open-mmlab/mmengine/blob/main/mmengine/hooks/checkpoint_hook.py",
        package="mmengine",
        kind=Kind.RESTART,
        for_new_releases="unfixed",
        realism=Realism.INJECTED,
        caveat="We found no report of this. The cure is to keep two checkpoints, and to resume from the older one.",
        job=build_job(options),
        expect=Resumes(within=10, proof=PROOF, compare=PROOF),
        arms={
            "unfixed": Arm(MMENGINE, shows=ResumeFailed(output=error_pattern), unfixed=True),
            "fixed": Arm(MMENGINE, job=build_job("--max-keep=2 --from-previous"), cures="unfixed"),
            "control": Arm(MMENGINE, expect=Completes(within=10, proof=r"^final weight 0\.25$")),
        },
    )


case = build_case(
    "A Runner resumes after a kill at any point of a checkpoint save.", "", "^FileNotFoundError:  can not be found"
)
mmengine_max_keep = build_case(
    "With max_keep_ckpts=1, a Runner keeps its checkpoint until the next one is complete.",
    "--max-keep=1",
    r"^FileNotFoundError: .*epoch_1\.pth can not be found",
)
