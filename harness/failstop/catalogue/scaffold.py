"""Starts a new case from the template."""

import re
import shutil
from pathlib import Path

from failstop.catalogue import loader
from failstop.model.errors import UsageError

_TEMPLATE = Path(__file__).resolve().parents[1] / "template"


def create_case(name: str, parent: Path) -> Path:
    if not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise UsageError(
            f"'{name}' is not a valid name for a case; use letters, digits and underscores, as in mylib_1234"
        )
    if (parent / name).exists() or any(name in loader.list_selector_names(arm) for arm in loader.load_all_arms()):
        raise UsageError(f"there is a {name} already; choose another name")
    return Path(shutil.copytree(_TEMPLATE, parent / name, ignore=shutil.ignore_patterns("__pycache__")))
