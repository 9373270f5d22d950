"""The options that the command line and the pytest plugin share, as keywords of argparse's add_argument."""

from typing import Any

from failstop.model.cases import Kind
from failstop.model.needs import Need

type Options = dict[str, dict[str, Any]]

CASE_HELP = "a report, a case or 'CASE[ARM]'"


def _declare_value(metavar: str, text: str) -> dict[str, Any]:
    return {"metavar": metavar, "help": text}


def _declare_repeatable(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", **_declare_value(metavar, f"{text}; may be repeated")}


def _declare_flag(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


PRIVATE: Options = {
    "cases": _declare_repeatable("DIR", "a directory of your own cases or launchers (default: $FAILSTOP_CASES)")
}
FILTERS: Options = {
    "runtime": _declare_repeatable("NAME", "only cases about this package"),
    "class": _declare_repeatable("NAME", f"only this class of failure: {', '.join(Kind)}"),
    "number": _declare_repeatable("N", "only cases whose report or fix has this number upstream"),
}
SCOPE: Options = {
    "all": _declare_flag("the whole catalogue, not only the founding reports"),
    "matrix": _declare_flag("the matrix of launchers and faults; with --all, both"),
    "shard": _declare_value("NAME", "one of the shards that `failstop shards` lists"),
}
BUILD: Options = {
    "with": _declare_repeatable("X", "a wheel, source directory, git URL or requirement that overrides the pins"),
    "python": _declare_value("PATH", "an environment of your own in place of the pinned one; it is never modified"),
}
RELEASES: Options = {
    "latest": _declare_flag("the newest releases in place of the pins"),
    "pre": _declare_flag("the newest releases or pre-releases"),
    "as-of": _declare_value("DATE", "with --with, take the dependencies of this date"),
}
HARDWARE: Options = {
    "device": _declare_value("TYPE", "such as cuda or xpu; it is an error if a rank uses another"),
    "backend": _declare_value("NAME", "such as nccl or xccl (default: the device's usual one)"),
}
KNOWN: Options = {"known": _declare_repeatable("FILE", "a list of known failures, which do not fail the run")}
COLD: Options = {"cold": _declare_flag("start every job as a new process, and none from a fork server")}
SESSION: Options = {
    "require": _declare_value(
        "NEED,...", f"make it an error when the machine lacks one of these: {', '.join(Need)}, all"
    ),
    "json": _declare_value("FILE", "write the results to this file as well"),
    "results": _declare_value("DIR", "where logs and records are kept (default: failstop-results)"),
}
