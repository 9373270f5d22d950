"""Reads lists of known failures."""

from pathlib import Path

import msgspec

from failstop.model.errors import UsageError
from failstop.model.known_failures import KnownFailure


class _KnownFailureFile(msgspec.Struct, forbid_unknown_fields=True):
    breach: tuple[KnownFailure, ...] = ()


def read_known_failures(path: Path) -> tuple[KnownFailure, ...]:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=_KnownFailureFile).breach
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a list of known failures: {error}") from None
