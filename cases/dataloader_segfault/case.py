"""Paddle's forked DataLoader workers segfault on RDMA clusters.

The change that reports it blamed OpenCV and moved to spawn. That was reverted, because spawn cannot pickle
a local class, and the RDMA library was fixed instead. Each turn of this story is a case.
"""

from failstop.model import Arm, Case, Completes, Environment, Hang, Job, Kind, Realism, WrongStatus
from failstop.stock import TORCH, current

REPORT = "https://github.com/PaddlePaddle/Paddle/pull/54150"

# Paddle has no build for the latest Python. This one is IPEX's too, to save disk.
PADDLE = current("paddlepaddle==3.3.1", "opencv-python-headless==5.1.0.95", "setuptools==80.9.0", python="3.11.7")


def opencv(version):
    pins = (f"opencv-python=={version}", "numpy==1.19.5")
    for_qt = ("libglib", "xorg-libsm", "xorg-libxext", "xorg-libxrender")  # these releases have no headless build
    return Environment(f"opencv-{version}", python="3.6.15", pins=pins, date="2022-01-01", conda=for_qt)


# Both loaders poll their workers every 5 s. The rest is for spawned workers, which import the framework.
LOADS_ALL = Completes(within=5 + 20, proof=r"^loaded 16 samples, 0 wrong$")
# OpenCV waits for nothing by design. Paddle's loader is given timeout=3.
RESIZES = Completes(within=3 + 7, proof=r"^workers returned shapes \[\(2000, 2000, 3\)\]$")


def segfault(framework, environment, package, message):
    return Case(
        claim=f"{framework}'s DataLoader delivers data that lies in memory registered for RDMA.",
        source=REPORT,
        package=package,
        kind=Kind.FORK,
        realism=Realism.INJECTED,
        caveat="The job marks its memory MADV_DONTFORK, as libibverbs does. That this was the cause is our inference.",
        job=Job(f"load.py {framework} fork --dontfork"),
        expect=LOADS_ALL,
        arms={
            "reported": Arm(environment, shows=WrongStatus(status=1, output=message)),
            "fixed": Arm(environment, job=Job(f"load.py {framework} spawn --dontfork"), cures="reported"),
            "control": Arm(environment, job=Job(f"load.py {framework} fork")),
        },
    )


def pickling(framework, environment, package):
    return Case(
        claim=f"{framework}'s DataLoader delivers a dataset whose class is local to a function.",
        source="https://github.com/PaddlePaddle/Paddle/pull/55150",
        package=package,
        kind=Kind.FORK,
        realism=Realism.REAL,
        job=Job(f"load.py {framework} spawn --local-class"),
        expect=LOADS_ALL,
        arms={
            "reported": Arm(environment, shows=WrongStatus(status=1, output=r"Can't (pickle|get) local object")),
            "fixed": Arm(environment, job=Job(f"load.py {framework} fork --local-class"), cures="reported"),
            "control": Arm(environment, job=Job(f"load.py {framework} spawn")),
        },
    )


case = segfault("paddle", PADDLE, "paddlepaddle", "Unexpected segmentation fault encountered in DataLoader workers")
dataloader_segfault_torch = segfault("torch", TORCH, "torch", "Unexpected segmentation fault encountered in worker")
dataloader_pickling = pickling("paddle", PADDLE, "paddlepaddle")
dataloader_pickling_torch = pickling("torch", TORCH, "torch")

opencv_fork = Case(
    claim="OpenCV works in a process forked from one whose thread pool has run.",
    source=REPORT,
    package="opencv-python",
    kind=Kind.FORK,
    for_new_releases="current",
    realism=Realism.REAL,
    caveat="The report blames OpenCV for a segfault. What OpenCV shows after a fork is a hang.",
    job=Job("resize.py process"),
    expect=RESIZES,
    arms={
        "broken": Arm(opencv("3.4.0.14"), shows=Hang(stack=r"^resize \(.*resize\.py")),
        "fixed": Arm(opencv("3.4.1.15"), cures="broken"),
        "current": Arm(PADDLE, cures="broken"),
        "control": Arm(opencv("3.4.1.15"), job=Job("resize.py process --cold-parent")),
    },
)

opencv_worker_threads = Case(
    claim="A forked Paddle worker can limit OpenCV to one thread.",
    source=REPORT,
    package="opencv-python",
    kind=Kind.FORK,
    for_new_releases="unfixed",
    realism=Realism.REAL,
    caveat="Still open in the pinned OpenCV. The cure is setNumThreads(0).",
    job=Job("resize.py paddle --worker-threads 1"),
    expect=RESIZES,
    arms={
        "unfixed": Arm(PADDLE, shows=Hang(stack=r"^start_worker \(.*resize\.py"), unfixed=True),
        "fixed": Arm(PADDLE, job=Job("resize.py paddle --worker-threads 0"), cures="unfixed"),
        "control": Arm(PADDLE, job=Job("resize.py paddle --worker-threads 1 --cold-parent")),
    },
)
