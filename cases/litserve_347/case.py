"""The inference worker raises in setup() and exits. The server does not check, and starts to accept requests."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"litserve=={version}", python="3.11.7", date="2024-11-28")


PORT = {"PORT": "{port}"}

case = Case(
    claim="When a model's setup() raises, LitServe exits with that error.",
    source="https://github.com/Lightning-AI/LitServe/issues/347",
    fix="https://github.com/Lightning-AI/LitServe/pull/356",
    package="litserve",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    job=Job("serve.py", inject="raise:call=load_weight", env=PORT),
    expect=Fails(within=5, status=1, error=("RuntimeError: fault injected", "workers failed to start")),
    arms={
        "reported": Arm(
            build_environment("0.2.4"),
            shows=Hang(output="RuntimeError: fault injected", stack=r"^LitServer\.run \(.*litserve/server\.py"),
        ),
        "fixed": Arm(build_environment("0.2.5"), cures="reported"),
        "control": Arm(
            build_environment("0.2.5"), job=Job("serve.py", env=PORT), expect=Completes(within=10, proof="^output 12$")
        ),
    },
)
