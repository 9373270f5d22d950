"""The inference worker is killed. Nothing monitors it, so the server keeps running and /health keeps returning 200."""

from failstop.model import Arm, Case, Completes, Fails, Hang, Job, Kind, Realism
from failstop.stock import pin_releases


def build_environment(version):
    return pin_releases(f"litserve=={version}", python="3.11.7", date="2025-06-12")


PORT = {"PORT": "{port}"}

case = Case(
    claim="When its only inference worker is killed, LitServe exits and says so.",
    source="https://github.com/Lightning-AI/LitServe/pull/532",
    fix="https://github.com/Lightning-AI/LitServe/pull/532",
    package="litserve",
    kind=Kind.UNNOTICED_DEATH,
    realism=Realism.INJECTED,
    caveat="The worker is idle when it is killed. The fixed release does not name the signal, and its failing status"
    " comes from an EOFError during its shutdown.",
    job=Job("serve.py", inject="kill:process=spawn_main,line=^output 12$", env=PORT),
    expect=Fails(within=5 + 5, error=r"Worker \S+ died"),  # the server polls its workers every 5 s
    arms={
        "reported": Arm(
            build_environment("0.2.11"),
            shows=Hang(output="^health 200$", stack=r"^LitServer\.run \(.*litserve/server\.py"),
        ),
        "fixed": Arm(build_environment("0.2.12"), cures="reported"),
        "control": Arm(
            build_environment("0.2.12"),
            job=Job("serve.py --stop", env=PORT),
            expect=Completes(within=10, proof="^output 12$"),
        ),
    },
)
