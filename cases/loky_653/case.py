"""A worker is killed. The manager thread dies as it fails a cancelled future, and the later futures stay pending."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"loky=={version}", python="3.13.16", date="2026-09-01")


case = Case(
    claim="When a worker is killed after a queued task was cancelled, the remaining futures raise.",
    source="https://github.com/joblib/loky/pull/653",
    fix="https://github.com/joblib/loky/pull/653",
    package="loky",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    job=Job("cancel.py", inject="kill:call=square"),
    expect=Fails(within=5, status=1, error=("TerminatedWorkerError: ", r"SIGKILL\(-9\)")),
    arms={
        "reported": Arm(
            build_environment("3.5.6"), shows=Hang(output="InvalidStateError: CANCELLED", stack=r"^Future\.result ")
        ),
        "fixed": Arm(build_environment("3.6.0"), cures="reported"),
        "control": Arm(
            build_environment("3.6.0"), job=Job("cancel.py"), expect=Completes(within=5, proof="^last square 81$")
        ),
    },
)
