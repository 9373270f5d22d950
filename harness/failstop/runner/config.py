"""The configuration of a Session."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from failstop.catalogue.known_failures import read_known_failures
from failstop.model.console import Console
from failstop.model.errors import UsageError
from failstop.model.needs import Need
from failstop.model.spec import VerdictPolicy
from failstop.model.text import suggest_choice
from failstop.runner.files import check_outputs

_INPUT_OPTIONS = ("known", "with", "baseline_with", "command")


@dataclass(frozen=True, kw_only=True)
class SessionConfig:
    directory: Path  # it is created with the first run
    json_path: Path | None = None  # receives a copy of results.json
    policy: VerdictPolicy = field(default_factory=VerdictPolicy)
    is_worker: bool = False  # an xdist worker: it shares the machine with others, and the controller saves the session
    console: Console | None = None  # None prints nothing during a run

    @classmethod
    def from_options(cls, options: Mapping[str, Any], console: Console | None = None) -> SessionConfig:
        config = cls(
            directory=choose_session_directory(options["results"]),
            json_path=Path(options["json"]) if options["json"] else None,
            policy=parse_policy(options["require"] or "", options.get("known") or ()),
            console=console,
        )
        inputs = [value for name in _INPUT_OPTIONS for value in options.get(name) or ()]
        check_outputs([config.directory, config.json_path, options.get("bundle")], inputs)
        return config


def parse_policy(require: str, known_paths: Iterable[str | os.PathLike[str]]) -> VerdictPolicy:
    names = [name.strip() for name in require.lower().split(",") if name.strip()]
    choices = [*map(str, Need), "all"]
    for name in names:
        if name not in choices:
            raise UsageError(f"--require has no value '{name}'; {suggest_choice(name, choices)}")
    known_failures = tuple(failure for path in known_paths for failure in read_known_failures(Path(path)))
    return VerdictPolicy(frozenset(Need if "all" in names else map(Need, names)), known_failures)


def choose_session_directory(parent: str | None) -> Path:
    return Path(parent or "failstop-results").absolute() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
