"""A forked child inherits JAX's thread pools without their threads, and waits for them."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import current

JAX = current("jax==0.12.2")

case = Case(
    claim="A child process can use JAX after its parent has, provided that it is spawned.",
    source="https://github.com/jax-ml/jax/issues/18852",
    package="jax",
    kind=Kind.FORK,
    realism=Realism.REAL,
    caveat="The report's parent used a GPU; this one uses the CPU. Upstream's answer is a warning.",
    job=Job("in_child.py fork"),
    expect=Completes(within=10, proof="^the child got 1048576$"),
    arms={
        "reported": Arm(JAX, shows=Hang(stack=r"^compute \(")),
        "fixed": Arm(JAX, job=Job("in_child.py spawn"), cures="reported"),
        "control": Arm(JAX, job=Job("in_child.py fork --cold-parent")),
    },
)
