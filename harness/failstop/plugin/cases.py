"""Collects each arm of the catalogue as a pytest item. The checkout's conftest.py loads this plugin."""

import os
import tempfile
from collections.abc import Mapping
from copy import replace
from pathlib import Path
from typing import Any

import pytest

from failstop.catalogue import loader
from failstop.catalogue.selection import CaseSelection
from failstop.model.errors import CannotJudge, UsageError
from failstop.plugin.controller import ControllerHooks
from failstop.plugin.items import SELECTION_KEY, SESSION_KEY, CaseFile
from failstop.plugin.worker import SESSION_DIRECTORY_INPUT, WorkerHooks
from failstop.runner import options
from failstop.runner.admission import get_max_concurrency
from failstop.runner.config import SessionConfig
from failstop.runner.session import Session

_OPTIONS = options.SCOPE | options.FILTERS | options.PRIVATE | options.BUILD | options.RELEASES
_OPTIONS |= options.HARDWARE | options.KNOWN | options.COLD | options.SESSION
_WORKERS_PER_CORE = 4  # fewer than the command line's threads, because each worker has to start and collect


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("failstop", "failstop's cases")
    group.addoption("--case", dest="failstop_names", action="append", metavar="NAME", help=options.CASE_HELP)
    for option, keywords in _OPTIONS.items():
        group.addoption(f"--{option}", dest=f"failstop_{option.replace('-', '_')}", **keywords)


def pytest_configure(config: pytest.Config) -> None:
    values = {
        name.removeprefix("failstop_"): value for name, value in vars(config.option).items() if "failstop_" in name
    }
    worker_input = getattr(config, "workerinput", {})
    is_remote = bool(worker_input) and SESSION_DIRECTORY_INPUT not in worker_input
    try:
        config.stash[SELECTION_KEY] = _configure_selection(config, values, is_remote)
        session_config = SessionConfig.from_options(values)
    except (UsageError, CannotJudge) as error:
        raise pytest.UsageError(error) from None
    if worker_input:
        directory = _create_temporary_directory(config) if is_remote else worker_input[SESSION_DIRECTORY_INPUT]
        config.stash[SESSION_KEY] = Session(replace(session_config, directory=Path(directory), is_worker=True))
        config.pluginmanager.register(WorkerHooks(config, worker_input["workercount"], is_remote))
    else:
        config.stash[SESSION_KEY] = Session(session_config)
        config.pluginmanager.register(ControllerHooks(config))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return CaseFile.from_parent(parent, path=file_path) if file_path.name == "case.py" else None


@pytest.hookimpl(optionalhook=True, tryfirst=True)  # loaded by -p, this plugin would otherwise come after xdist's own
def pytest_xdist_auto_num_workers() -> int | None:
    return None if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else get_max_concurrency(_WORKERS_PER_CORE)


def _configure_selection(config: pytest.Config, values: Mapping[str, Any], is_remote: bool) -> CaseSelection:
    """Also add the directories of the selected cases to the paths that pytest collects."""
    command = ("tox", "-e", "repro", "--") if "TOX_ENV_NAME" in os.environ else ("pytest", "cases")
    selection = replace(CaseSelection.from_options(values), command_prefix=(*command, "--case"))
    if is_remote and config.args_source is not pytest.Config.ArgsSource.ARGS:  # xdist gave it an empty directory
        config.args = [*map(str, (loader.ROOT, *selection.private_directories))]
    elif config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        config.args += map(str, selection.private_directories)
        if "cases" in config.args:
            selection.select_specs()  # raises UsageError for a misspelt name
    else:  # the paths select the cases
        return replace(selection, all_reports=True, matrix=True)
    return selection


def _create_temporary_directory(config: pytest.Config) -> str:
    directory = tempfile.TemporaryDirectory(prefix="failstop-")
    config.add_cleanup(directory.cleanup)
    return directory.name
