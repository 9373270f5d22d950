"""A worker stops sending heartbeats. The scheduler removes it, but does not ask its nanny to restart it."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism, Recovers
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"distributed=={version}", python="3.11.7", date="2024-04-20")


WORKER_TTL = 5  # also the period of the scheduler's check, so detection takes up to twice as long
KILL_TIMEOUT = 5  # of Nanny.kill
TTL_SETTING = {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": f"{WORKER_TTL}s"}

case = Case(
    claim="When Dask's only worker stops responding, its nanny restarts it and the task completes.",
    source="https://github.com/dask/distributed/issues/8537",
    fix="https://github.com/dask/distributed/pull/8538",
    package="distributed",
    kind=Kind.RESTART,
    realism=Realism.INJECTED,
    caveat="SIGSTOP stands for the report's blocked event loop.",
    job=Job("submit.py", inject="freeze:call=sum_squares", env=TTL_SETTING),
    expect=Recovers(within=2 * WORKER_TTL + KILL_TIMEOUT + 5, proof="^sum 14$"),
    arms={
        "reported": Arm(
            build_environment("2024.4.1"),
            shows=Hang(output="Worker failed to heartbeat within .* Closing", stack=r"^Future\.result "),
        ),
        "fixed": Arm(build_environment("2024.4.2"), cures="reported"),
        "control": Arm(
            build_environment("2024.4.2"),
            job=Job("submit.py", env=TTL_SETTING),
            expect=Completes(within=10, proof="^sum 14$"),
        ),
    },
)
