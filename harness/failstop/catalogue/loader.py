"""Loads the cases and launchers of the shipped catalogue and of private directories."""

import functools
import os
import runpy
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from failstop.catalogue.arms import CatalogueArm
from failstop.catalogue.known_failures import read_known_failures
from failstop.model.cases import ArmGroup, Case
from failstop.model.errors import UsageError
from failstop.model.launchers import Launcher
from failstop.model.text import suggest_choice

FOUNDING = ("ipex_sigkill", "cupy_fork_init", "dataloader_segfault", "elastic_deadlock", "nested_loop_ddp")

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the cases inside the package. A checkout has them in its root directory.
ROOT = _PACKAGE / "cases" if (_PACKAGE / "cases").is_dir() else _PACKAGE.parents[1] / "cases"


@functools.cache
def load_case_file(path: Path) -> list[CatalogueArm]:
    """Load a case.py. The id of a case is its variable's name, or the directory's name for the variable `case`."""
    cases: dict[str, ArmGroup] = {}
    for variable, value in _execute_case_file(path).items():
        case_id = path.parent.name if variable == "case" else variable
        if isinstance(value, Launcher):
            cases[case_id] = value.build_matrix(ROOT / "matrix" / "train.py")
        elif isinstance(value, Case):
            cases[case_id] = value
    if not cases:
        raise UsageError(f"{path} must set `case = Case(...)`, or declare a Launcher")
    known_path = path.with_name("breaches.toml")
    known_failures = read_known_failures(known_path) if known_path.exists() else ()
    return [
        CatalogueArm(path.parent, case_id, name, case, known_failures)
        for case_id, case in cases.items()
        for name in case.arms
    ]


def _execute_case_file(path: Path) -> dict[str, Any]:
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f"{path}:{frames[-1].lineno}" if frames else path
        raise UsageError(f"{location}: {error}") from None


def get_private_directories(option_values: Sequence[str] | None) -> tuple[Path, ...]:
    names = option_values or filter(None, os.environ.get("FAILSTOP_CASES", "").split(os.pathsep))
    return tuple(Path(name).expanduser().resolve() for name in names)


def load_all_arms(private_directories: Iterable[Path] = ()) -> list[CatalogueArm]:
    paths = [*(ROOT / name / "case.py" for name in FOUNDING), *sorted(ROOT.glob("*/case.py"))]
    for directory in private_directories:
        if not (found := [*directory.glob("case.py"), *sorted(directory.glob("*/case.py"))]):
            raise UsageError(f"there is no case.py in {directory} or its subdirectories; `failstop new` creates one")
        paths += found
    arms = [arm for path in dict.fromkeys(paths) for arm in load_case_file(path)]
    directories: dict[str, Path] = {}
    for arm in arms:
        if directories.setdefault(arm.case_id, arm.directory) != arm.directory:
            raise UsageError(f"{directories[arm.case_id]} and {arm.directory} both declare {arm.case_id}; rename one")
    return arms


def select_arms(names: Sequence[str], private_directories: Iterable[Path] = ()) -> list[CatalogueArm]:
    """Each of `names` is a report's directory, a case, or one arm such as cupy_fork_init[fixed]."""
    arms = load_all_arms(private_directories)
    known_names = [name for arm in arms for name in list_selector_names(arm)]
    for name in names:
        if name not in known_names:
            choices = known_names if "[" in name else (arm.case_id for arm in arms)
            hint = suggest_choice(name, choices, fallback="see `failstop list`")
            raise UsageError(f"there is no case '{name}'; {hint}")
    return [arm for arm in arms if not set(names).isdisjoint(list_selector_names(arm))]


def list_selector_names(arm: CatalogueArm) -> tuple[str, ...]:
    return arm.directory.name, arm.case_id, arm.id
