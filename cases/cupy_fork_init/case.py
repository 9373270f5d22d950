"""Chainer forks its workers after CUDA is initialised. A worker dies, and the parent waits for it in NCCL."""

from failstop.model import (
    Arm,
    Case,
    Completes,
    Environment,
    Fails,
    Hang,
    Job,
    Kind,
    NativeLibraries,
    Need,
    NoContract,
    Realism,
    WrongStatus,
)
from failstop.stock import current


def chainer(version):
    pins = (f"chainer=={version}", "cupy-cuda90==4.0.0", "numpy==1.19.5", "setuptools==59.6.0")
    return Environment(f"chainer-{version}", python="3.6.15", pins=pins, date="2023-01-01")


CUPY = current("cupy-cuda12x==14.3.0")
COMPILER = current("ziglang==0.14.1", "pyelftools==0.32")


def train(options=""):
    return Job(f"train.py {options}", libraries=NativeLibraries("standin/build.py", tools=COMPILER))


def on_gpu(options):
    return Job(f"copy_in_child.py {options}", needs=(Need.GPU,))


STAND_IN = "Chainer, CuPy and the fork are real. The CUDA driver, its runtime and NCCL are a stand-in."
IN_RENDEZVOUS = r"^setup_workers \(.*multiprocess_parallel_updater\.py"
RETIRED = NoContract("Chainer is no longer developed, and the stand-in knows only the calls of CuPy 4.")
CLEAN_RUN = Completes(within=5, proof=r"^the workers met and left with statuses \[0\]$")

# Nothing here polls or waits by design, so the deadlines only cover the interpreter's exit.
case = Case(
    claim="Chainer refuses to fork its workers once CUDA is initialised.",
    source="https://github.com/chainer/chainer/issues/4709",
    fix="https://github.com/chainer/chainer/pull/4751",
    package="chainer",
    kind=Kind.FORK,
    for_new_releases=RETIRED,
    realism=Realism.STAND_IN,
    caveat=STAND_IN,
    job=train("--init-cuda-first"),
    expect=Fails(within=5, status=1, error=r"^RuntimeError: The CUDA context has been already initialized"),
    arms={
        "reported": Arm(chainer("4.0.0"), shows=Hang(output="cudaErrorInitializationError", stack=IN_RENDEZVOUS)),
        "fixed": Arm(chainer("4.2.0"), cures="reported"),
        "control": Arm(chainer("4.2.0"), job=train(), expect=CLEAN_RUN),
    },
)

cupy_invalid_device = Case(
    claim="A Chainer job that names a GPU which does not exist fails.",
    source="https://github.com/chainer/chainer/pull/4756",
    package="chainer",
    kind=Kind.UNNOTICED_DEATH,
    for_new_releases=RETIRED,
    realism=Realism.STAND_IN,
    caveat=f"{STAND_IN} Upstream never fixed this; the cure is in user code.",
    job=train("--devices 0 7"),
    expect=Fails(within=5, status=1, error="cudaErrorInvalidDevice"),
    arms={
        "unfixed": Arm(
            chainer("4.2.0"), shows=Hang(output="cudaErrorInvalidDevice", stack=IN_RENDEZVOUS), unfixed=True
        ),
        "fixed": Arm(chainer("4.2.0"), job=train("--devices 0 7 --try-devices"), cures="unfixed"),
        "control": Arm(chainer("4.2.0"), job=train("--try-devices"), expect=CLEAN_RUN),
    },
)

cupy_fork_gpu = Case(
    claim="A child process can use the GPU after its parent has, provided that it is spawned and not forked.",
    source="https://github.com/cupy/cupy/issues/1222",
    package="cupy",
    kind=Kind.FORK,
    realism=Realism.REAL,
    job=on_gpu("spawn --init-cuda-first"),
    expect=Completes(within=30, proof=r"^the child read back \[0, 1, 2, 3\]$"),
    arms={
        "fork": Arm(
            CUPY,
            job=on_gpu("fork --init-cuda-first"),
            shows=WrongStatus(status=1, output="cudaErrorInitializationError|CUDA_ERROR_NOT_INITIALIZED"),
        ),
        "fixed": Arm(CUPY, cures="fork"),
        "control": Arm(CUPY, job=on_gpu("fork")),
    },
)
