"""Writes output files atomically, and checks that none overwrites an input."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from failstop.model.errors import UsageError


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | os.PathLike[str] | None] = ()) -> None:
    """Raise UsageError if a path in `outputs` is not writable, or is the same file as an input or another output.

    Call this before a run, so that the run does not end in a write error or in data loss.
    """
    roles_by_file_id: dict[object, str] = {
        _get_file_id(path): "an input" for path in inputs if path and os.path.isfile(path)
    }
    for path in filter(None, outputs):
        nearest_existing = next(ancestor for ancestor in (path, *path.absolute().parents) if os.path.exists(ancestor))
        if nearest_existing == path and nearest_existing.is_dir():
            raise UsageError(f"cannot write to {path}: it is a directory")
        if nearest_existing != path and not nearest_existing.is_dir():
            raise UsageError(f"cannot write to {path}: {nearest_existing} is not a directory")
        if not os.access(nearest_existing, os.W_OK):
            raise UsageError(f"cannot write to {path}: {nearest_existing} is not writable")
        if _is_special_file(path):
            continue
        if role := roles_by_file_id.get(_get_file_id(path)):
            raise UsageError(f"{path} is also {role}; write to another file")
        roles_by_file_id[_get_file_id(path)] = "another output"


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` on success. After an error, `path` is unchanged."""
    if _is_special_file(path):
        with path.open("ab") as file:
            yield file
        return
    target = path.resolve()
    temporary = target.with_name(f".failstop-{os.urandom(4).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
        temporary.replace(target)
    except OSError as error:
        raise OSError(f"{path} could not be written: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is a special file that must not be replaced, such as /dev/stdout or a named pipe."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _get_file_id(path: str | os.PathLike[str]) -> object:
    try:
        file_stat = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return file_stat.st_dev, file_stat.st_ino
