"""Environments and launchers that many cases share. Their locks are here, so a case that uses them needs none."""

import re
from pathlib import Path

from failstop.model import Environment

__all__ = [
    "LIGHTNING",
    "PYTHON",
    "TORCH",
    "TORCHRUN",
    "TORCH_1_9",
    "TORCH_2_13",
    "TORCH_PIN",
    "cpython",
    "current",
    "pin_releases",
]

_CURRENT_PYTHON, _CURRENT_DATE = "3.15.1", "2027-01-09"
_DIRECTORY = Path(__file__).parent

TORCH_PIN = "torch==2.16.0"
# torch 1.9 knows these options only with underscores.
TORCHRUN = "{python} -m torch.distributed.run --nproc_per_node=2 --master_addr=127.0.0.1 --master_port={port}"


def cpython(version: str) -> Environment:
    return Environment(f"python-{version}", python=version)


def pin_releases(*pins: str, python: str, date: str, home: Path | None = None) -> Environment:
    """Return an environment that is named after its first pin, and that no release of failstop changes."""
    name = re.sub(r"(\[.*\])?==", "-", pins[0])  # without its extras
    return Environment(name, python=python, pins=pins, date=date, home=home)


def current(*pins: str, python: str = _CURRENT_PYTHON, home: Path | None = None) -> Environment:
    """Return `pins` with the latest Python and dependencies. `python` is for a package with no build for that one."""
    return pin_releases(*pins, python=python, date=_CURRENT_DATE, home=home)


PYTHON = cpython(_CURRENT_PYTHON)
TORCH = current(TORCH_PIN, "numpy==2.6.0", home=_DIRECTORY)
LIGHTNING = current("pytorch-lightning==2.6.6", TORCH_PIN, home=_DIRECTORY)
TORCH_2_13 = pin_releases("torch==2.13.0", "numpy==2.4.6", python="3.11.7", date="2027-01-01", home=_DIRECTORY)
TORCH_1_9 = pin_releases("torch==1.9.0", "numpy==1.21.1", python="3.8.20", date="2021-07-27", home=_DIRECTORY)
