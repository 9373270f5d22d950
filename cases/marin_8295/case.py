"""A process raises. JAX's exit handler then waits in the shutdown barrier for a peer that waits in a collective."""

import signal

from failstop.model import Arm, Case, Completes, Fails, Finding, Hang, Job, Kind, Realism, Symptom
from failstop.stock import current

JAX = current("jax==0.12.2")
RAISE = "raise:rank=1,call=train_step,nth=3"
TERMINATE = "SIGTERM:rank=all,call=train_step,nth=3"

case = Case(
    claim="When one process of a jax.distributed job raises, all of them exit.",
    source="https://github.com/marin-community/marin/pull/8295",
    package="jax",
    kind=Kind.TEARDOWN_HANG,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="The report is about Levanter's exit handler, and this is JAX's own, whose barrier has a timeout of 300 s."
    " The cure is an exception hook that skips it.",
    job=Job("train.py", ranks=2, inject=RAISE),
    expect=Fails(within=10, error="RuntimeError: fault injected"),
    arms={
        "unfixed": Arm(
            JAX,
            shows=Hang(output="RuntimeError: fault injected", stack=r"^shutdown \(.*jax/_src/distributed\.py"),
            unfixed=True,
        ),
        "fixed": Arm(JAX, job=Job("train.py --skip-exit-handlers", ranks=2, inject=RAISE), cures="unfixed"),
        "control": Arm(
            JAX, job=Job("train.py --skip-exit-handlers", ranks=2), expect=Completes(within=10, proof="^total 20$")
        ),
    },
)
jax_sigterm = Case(
    claim="SIGTERM ends a jax.distributed job that does not handle preemption.",
    source="https://github.com/jax-ml/jax/blob/main/jax/_src/distributed.py",
    package="jax",
    kind=Kind.SIGNALS,
    for_new_releases="unfixed",
    realism=Realism.INJECTED,
    caveat="JAX catches the signal on purpose. The cure is to turn off jax_enable_preemption_service.",
    job=Job("train.py", ranks=2, inject=TERMINATE),
    expect=Fails(within=10, error="SIGTERM", cause_signal=signal.SIGTERM),
    arms={
        "unfixed": Arm(
            JAX, shows=Symptom((Finding.FALSE_SUCCESS, Finding.WRONG_ERROR), output="^total 20$"), unfixed=True
        ),
        "fixed": Arm(JAX, job=Job("train.py --no-preemption-service", ranks=2, inject=TERMINATE), cures="unfixed"),
        "control": Arm(JAX, job=Job("train.py", ranks=2), expect=Completes(within=10, proof="^total 20$")),
    },
)
