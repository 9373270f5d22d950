"""A worker of Dataset.map is killed. The pool replaces it, and map waits for the shard that it had."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def datasets(version):
    return pin_releases(f"datasets=={version}", python="3.11.7", date="2023-07-25")


case = Case(
    claim="When a worker of map() is killed, map() raises.",
    source="https://github.com/huggingface/datasets/pull/5976",
    fix="https://github.com/huggingface/datasets/pull/5976",
    package="datasets",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    job=Job("preprocess.py", inject="kill:call=square,nth=5"),
    expect=Fails(within=5, status=1, error="RuntimeError: One of the subprocesses has abruptly died"),
    arms={
        "reported": Arm(datasets("2.13.1"), shows=Hang(stack=r"^iflatmap_unordered ")),
        "fixed": Arm(datasets("2.14.0"), cures="reported"),
        "control": Arm(datasets("2.14.0"), job=Job("preprocess.py"), expect=Completes(within=10, proof="^sum 2470$")),
    },
)
