"""A process stalls. Its peer's reduce-scatter uses gloo's default timeout of 30 s, and not the configured one."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"jax=={version}", python="3.15.1", date="2027-01-09")


TIMEOUT = 3
FLAGS = {"XLA_FLAGS": f"--xla_cpu_collective_timeout_seconds={TIMEOUT}"}

case = Case(
    claim="When a peer stalls, psum_scatter on the CPU raises at the configured timeout.",
    source="https://github.com/jax-ml/jax/issues/40831",
    package="jax",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    caveat="The report's timeout is longer than the 30 s that apply in its place; this one is shorter.",
    job=Job("train.py", ranks=2, inject="freeze:rank=1,call=train_step,nth=3", env=FLAGS),
    expect=Fails(within=TIMEOUT + 5, error="Gloo ReduceScatter timed out"),
    arms={
        "reported": Arm(build_environment("0.11.2"), shows=Hang(stack=r"\(.*jax/_src/pmap\.py")),
        "fixed": Arm(build_environment("0.12.2"), cures="reported"),
        "control": Arm(
            build_environment("0.12.2"),
            job=Job("train.py", ranks=2, env=FLAGS),
            expect=Completes(within=10, proof="^total 20$"),
        ),
    },
)
