"""Dataclass fields that are also command-line options. One declaration gives the flag, help text and validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from os import PathLike, fspath
from typing import Any

from failstop.model.contracts import check_seconds
from failstop.model.errors import UsageError
from failstop.model.patterns import check_patterns


class ValueKind(Enum):
    SECONDS = auto()
    COUNT = auto()  # an integer above 0
    INTEGER = auto()
    TEXT = auto()
    PATTERN = auto()
    FLAG = auto()


@dataclass(frozen=True)
class OptionInfo:
    kind: ValueKind
    metavar: str = ""
    help: str = ""
    group: str | None = None  # a heading in --help; None if the parser gets the option from elsewhere
    is_repeatable: bool = False


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    info: OptionInfo

    @property
    def flag(self) -> str:
        prefix = "--no-" if self.default is True else "--"
        return prefix + self.name.replace("_", "-")


_PYTHON_TYPES: dict[ValueKind, tuple[Any, str]] = {
    ValueKind.SECONDS: (int | float, "a number"),
    ValueKind.COUNT: (int, "an integer"),
    ValueKind.INTEGER: (int, "an integer"),
    ValueKind.TEXT: (str, "a string"),
    ValueKind.PATTERN: (str, "a string"),
    ValueKind.FLAG: (int, "True or False"),
}


def declare_option(*arguments: Any, default: Any = None, **keywords: Any) -> Any:
    """Return a dataclass field. The arguments are those of OptionInfo."""
    return field(default=default, kw_only=True, metadata={"option": OptionInfo(*arguments, **keywords)})


def list_options(dataclass_type: Any) -> Iterator[Option]:
    for declared in fields(dataclass_type):
        if info := declared.metadata.get("option"):
            yield Option(declared.name, declared.default, info)


def list_values(name: str, value: object) -> tuple[str, ...]:
    """Normalise the value of the repeatable option `name`, which is None, one string or path, or a list of them."""
    if value is None:
        return ()
    values: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | PathLike) for item in values):
        raise UsageError(f"{name} must be a string or a list of strings, not {value!r}")
    return tuple(map(fspath, values))


def validate_options(instance: object) -> None:
    for option in list_options(instance):
        if (value := getattr(instance, option.name)) is not option.default:
            _validate_value(option, value)


def _validate_value(option: Option, value: Any) -> None:
    name, kind = option.name, option.info.kind
    expected_type, type_description = _PYTHON_TYPES[kind]
    if option.info.is_repeatable:
        value = list_values(name, value)
    elif not isinstance(value, expected_type):
        raise UsageError(f"{name} must be {type_description}, not {value!r}")
    if kind is ValueKind.SECONDS:
        check_seconds(name, value)
    elif kind is ValueKind.PATTERN:
        check_patterns(name, value)
    elif kind is ValueKind.COUNT and value < 1:
        raise UsageError(f"{name} must be at least 1, not {value}")
