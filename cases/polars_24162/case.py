"""A forked child, such as a DataLoader's worker, inherits Polars' thread pool without its threads."""

from failstop.model import Arm, Case, Completes, Hang, Job, Kind, Realism
from failstop.stock import current

POLARS = current("polars==2.2.0")

case = Case(
    claim="A child process can use Polars after its parent has, provided that it is spawned.",
    source="https://github.com/pola-rs/polars/issues/24162",
    package="polars",
    kind=Kind.FORK,
    realism=Realism.REAL,
    caveat="Upstream holds this to be the caller's mistake.",
    job=Job("in_child.py fork"),
    expect=Completes(within=10, proof="^the child got 4950$"),
    arms={
        "reported": Arm(POLARS, shows=Hang(stack=r"^compute \(")),
        "fixed": Arm(POLARS, job=Job("in_child.py spawn"), cures="reported"),
        "control": Arm(POLARS, job=Job("in_child.py fork --cold-parent")),
    },
)
