"""A worker's SafetensorError cannot be pickled, so the DataLoader waits for a batch that was an error."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def safetensors(version):
    return pin_releases(
        f"safetensors=={version}",
        "torch==2.13.0",
        "numpy==2.4.6",
        "packaging==26.4",
        python="3.11.7",
        date="2027-01-01",
    )


case = Case(
    claim="When a DataLoader's worker meets a damaged safetensors file, the job fails with that error.",
    source="https://github.com/safetensors/safetensors/issues/492",
    fix="https://github.com/safetensors/safetensors/pull/753",
    package="safetensors",
    kind=Kind.LOST_ERROR,
    realism=Realism.REAL,
    job=Job("load.py --damage"),
    expect=Fails(within=5 + 5, status=1, error="SafetensorError: Error while deserializing"),  # it polls every 5 s
    arms={
        "reported": Arm(
            safetensors("0.7.0"), shows=Hang(output="Can't pickle <class 'safetensors_rust", stack="_try_get_data ")
        ),
        "fixed": Arm(safetensors("0.8.0"), cures="reported"),
        "control": Arm(safetensors("0.8.0"), job=Job("load.py"), expect=Completes(within=10, proof="^sum 8$")),
    },
)
