"""A build that replaces the pinned packages of an environment."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from failstop.model.redaction import strip_credentials
from failstop.model.text import get_package_family, get_requirement_name


class ReleaseChannel(StrEnum):
    RELEASE = "latest"
    PRERELEASE = "pre"


@dataclass(frozen=True)
class Candidate:
    """Exactly one of `python`, `requirements` and `channel` is set."""

    python: Path | None = None
    requirements: tuple[str, ...] = ()  # each starts with its package name
    channel: ReleaseChannel | None = None
    date: str | None = None  # resolve dependencies as of this date, and not from the lock file

    @property
    def packages(self) -> set[str]:
        """The package families that `requirements` overrides."""
        return {get_package_family(get_requirement_name(requirement)) for requirement in self.requirements}

    def format_options(self) -> list[str]:
        """Return the command-line options that select this candidate."""
        if self.python:
            return [f"--python={self.python}"]
        if self.channel:
            return [f"--{self.channel}"]
        options = [f"--with={strip_credentials(requirement)}" for requirement in self.requirements]
        return [*options, f"--as-of={self.date}"] if self.date else options

    def __str__(self) -> str:
        return str(self.python or self.channel or strip_credentials(", ".join(self.requirements)))
