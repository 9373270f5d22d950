"""Parses the value of --with: a wheel, a source directory, a git URL or a requirement."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from failstop.environments import index, pythons
from failstop.model.errors import CannotJudge, DidNotInstall, UsageError
from failstop.model.redaction import strip_credentials
from failstop.model.text import get_requirement_name

_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")
_NAMED_REQUIREMENT = re.compile(r"([\w.-]+(?:\[[^\]]*\])?)\s*@\s*(\S.*)")
# Directories that building or testing leaves in a source directory.
_ARTIFACT_DIRECTORY = re.compile(r"\..*|__pycache__|.*\.egg-info|failstop-results")
_TOP_LEVEL_ARTIFACT_DIRECTORIES = ("build", "dist")  # only at the top level, because a subpackage may have such a name


def normalize_requirement(text: str) -> str:
    """Return `text` as a requirement that starts with the package name, with any path converted to a URL."""
    text = text.strip()
    match = None if os.path.exists(text) or text.startswith("git@") else _NAMED_REQUIREMENT.fullmatch(text)
    name, location = match.groups() if match else ("", text)
    if location.startswith("git@"):
        location = "git+ssh://" + location.replace(":", "/", 1)
    elif "://" in location:
        is_repository = re.search(r"\.git(@.*)?$|^https://git(hub|lab)\.com/[^/]+/[^/]+/?$", location)
        location = f"git+{location}" if is_repository and not location.startswith("git+") else location
    elif (
        match
        or "/" in location
        or location.startswith((".", "~"))
        or location.endswith(_ARCHIVE_SUFFIXES)
        or _is_project(Path(location))
    ):
        location = _validate_path(location).as_uri()
    else:
        return _validate_requirement(text)
    return f"{name or _resolve_package_name(location)} @ {location}"


def get_version(requirement: str) -> Version | None:
    """Return the version of `requirement` if a wheel's file name or an exact pin states it, or else None."""
    if wheel := _parse_wheel_name(requirement):
        return wheel[1]
    pinned = re.fullmatch(r"[^@=<>]*==\s*([\w.+!]+)", requirement)
    try:
        return Version(pinned[1]) if pinned else None
    except InvalidVersion:
        return None


def supports_python(requirement: str, python: str) -> bool:
    """Return False if `requirement` is a wheel whose tags exclude `python`. uv does not check this when resolving."""
    minor = Version(python).minor

    def is_compatible(tag: Tag) -> bool:
        tag_minor = int(tag.interpreter[3:] or 0)
        return tag_minor == minor if tag.abi.startswith("cp") else tag_minor <= minor

    wheel = _parse_wheel_name(requirement)
    return not wheel or any(map(is_compatible, wheel[2]))


def compute_source_digests(requirements: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 of each local file or directory in `requirements`, by package name."""
    urls = {get_requirement_name(r): urlsplit(r.partition(" @ ")[2]) for r in requirements}
    paths = {name: Path(unquote(url.path)) for name, url in urls.items() if url.scheme == "file"}
    return {
        name: compute_tree_digest(path, _list_source_files(path)) if path.is_dir() else _compute_file_digest(path)
        for name, path in paths.items()
    }


def compute_tree_digest(root: Path, files: Iterable[Path]) -> str:
    lines = sorted(f"{_compute_file_digest(file)}  {os.path.relpath(file, root)}\n" for file in files if file.is_file())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_source_files(root: Path) -> Iterable[Path]:
    for directory, subdirectories, names in os.walk(root):
        excluded = _TOP_LEVEL_ARTIFACT_DIRECTORIES if Path(directory) == root else ()
        subdirectories[:] = [
            name for name in subdirectories if not _ARTIFACT_DIRECTORY.fullmatch(name) and name not in excluded
        ]
        yield from (Path(directory, name) for name in names)


def _is_project(directory: Path) -> bool:
    return any(os.path.isfile(directory / name) for name in ("pyproject.toml", "setup.py"))


def _validate_path(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not path.exists():
        raise UsageError(
            f"there is no file or directory {text}; give a wheel, a source directory, a git URL or a requirement"
        )
    if not (_is_project(path) if path.is_dir() else path.name.endswith(_ARCHIVE_SUFFIXES)):
        raise UsageError(f"{text} is not a wheel, a source archive, or a directory with a pyproject.toml or setup.py")
    return path


def _validate_requirement(text: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UsageError(f"'{text}' is not a requirement; write it as torch==2.13.0, or give a path or a URL") from None


def _parse_wheel_name(requirement: str) -> tuple[str, Version, frozenset[Tag]] | None:
    file = unquote(urlsplit(requirement.rpartition(" @ ")[2]).path.rpartition("/")[2])
    if not file.endswith(".whl"):
        return None
    try:
        name, version, _, tags = parse_wheel_filename(file)
    except InvalidWheelFilename:
        raise UsageError(f"{file} is not a valid wheel file name; keep the name that its build gave it") from None
    return name, version, tags


def _resolve_package_name(url: str) -> str:
    if wheel := _parse_wheel_name(url):
        return wheel[0]
    for python in pythons.FALLBACK_VERSIONS:
        try:
            return get_requirement_name(
                index.resolve_requirements([url], "--no-deps", *index.build_target_options(python))
            )
        except CannotJudge as error:
            last_error = error
            if "No solution found" not in str(error):  # only a resolution failure can depend on the Python version
                break
    public_url = strip_credentials(url)
    raise DidNotInstall(
        f"cannot tell which package {public_url} is; name it, as in --with 'NAME @ {public_url}'. {last_error}"
    )
