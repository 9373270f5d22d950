"""The table of injection points. probe/failstop_inject.py counts the events of those that have a counter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct

from failstop.model.contracts import check_seconds
from failstop.model.errors import UsageError
from failstop.model.patterns import check_patterns

type Settings = Mapping[str, str]  # the KEY=VALUE items of an injection spec; a flag has an empty value


class InjectionPoint(StrEnum):
    STEP = "step"
    CALL = "call"
    JOIN = "join"
    SAVE = "save"
    EXIT = "exit"
    LINE = "line"
    AFTER = "after"


class Condition(Struct, frozen=True, omit_defaults=True):
    """Defines when an injection point is reached. Exactly one of `counter`, `line_pattern` and `delay_s` is set."""

    counter: str | None = None  # the name under which the probe counts events
    count: int = 1
    line_pattern: str | None = None
    delay_s: float | None = None  # since the launch


@dataclass(frozen=True, kw_only=True)
class PointProperties:
    usage: str  # for --help
    parse_condition: Callable[[Settings], Condition]
    event_name: str = ""  # of the counted event, for messages; {argument} is the part of the counter after ":"
    is_flag: bool = False  # its setting may have no value
    takes_value: bool = True
    extra_settings: tuple[str, ...] = ()
    allows_worker: bool = True  # as the target
    is_counted_in_child: bool = False  # a worker or child target counts its own events, and not those of its rank


def parse_integer_setting(settings: Settings, key: str, minimum: int) -> int | None:
    if key not in settings:
        return None
    if not settings[key].isdecimal() or int(settings[key]) < minimum:
        raise UsageError(f"{key}={settings[key]!r} is not a valid integer; {key} counts from {minimum}")
    return int(settings[key])


def _parse_step(settings: Settings) -> Condition:
    return Condition("step", parse_integer_setting(settings, "step", minimum=1) or 1)


def _parse_save(settings: Settings) -> Condition:
    count = parse_integer_setting(settings, "save", minimum=1) if settings["save"] else None
    return Condition("save", count or 1)


def _parse_call(settings: Settings) -> Condition:
    if not all(part.isidentifier() for part in settings["call"].split(".")):
        raise UsageError(f"call={settings['call']!r} is not a function name; write it as train_step or Model.forward")
    return Condition(f"call:{settings['call']}", parse_integer_setting(settings, "nth", minimum=1) or 1)


def _parse_line(settings: Settings) -> Condition:
    check_patterns("line=", settings["line"])
    return Condition(line_pattern=settings["line"])


def _parse_after(settings: Settings) -> Condition:
    try:
        delay_s = float(settings["after"].removesuffix("s"))
    except ValueError:
        raise UsageError(f"after={settings['after']!r} is not a number of seconds; write it as after=2.5") from None
    check_seconds("after=", delay_s)
    return Condition(delay_s=delay_s)


INJECTION_POINTS: Mapping[InjectionPoint, PointProperties] = {
    InjectionPoint.STEP: PointProperties(usage="step=N", parse_condition=_parse_step, event_name="optimizer step"),
    InjectionPoint.CALL: PointProperties(
        usage="call=FUNCTION[,nth=N]",
        parse_condition=_parse_call,
        event_name="call of a Python function {argument}",
        extra_settings=("nth",),
        is_counted_in_child=True,
    ),
    InjectionPoint.JOIN: PointProperties(
        usage="join",
        parse_condition=lambda _: Condition("join"),
        event_name="attempt to join a group",
        is_flag=True,
        takes_value=False,
        allows_worker=False,
    ),
    InjectionPoint.SAVE: PointProperties(
        usage="save[=N]", parse_condition=_parse_save, event_name="checkpoint save", is_flag=True
    ),
    InjectionPoint.EXIT: PointProperties(
        usage="exit",
        parse_condition=lambda _: Condition("exit"),
        event_name="end of a Python program",
        is_flag=True,
        takes_value=False,
        allows_worker=False,
        is_counted_in_child=True,
    ),
    InjectionPoint.LINE: PointProperties(usage="line=REGEX", parse_condition=_parse_line),
    InjectionPoint.AFTER: PointProperties(usage="after=S", parse_condition=_parse_after),
}
