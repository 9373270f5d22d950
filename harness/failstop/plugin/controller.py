"""The hooks of the pytest process that builds environments and reports. Without xdist it runs the arms too."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pytest

from failstop.catalogue import loader
from failstop.catalogue.arms import CatalogueArm
from failstop.model.errors import CannotJudge, ExitStatus, UsageError
from failstop.model.results import Result, get_exit_status
from failstop.plugin.items import SELECTION_KEY, SESSION_KEY
from failstop.plugin.worker import SESSION_DIRECTORY_INPUT
from failstop.reports import terminal


class ControllerHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._session = config, config.stash[SESSION_KEY]
        self._runs_locally = not config.getoption("tx", None)  # remote workers build their own environments
        self._is_prepared = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if node.gateway.spec.popen:
            node.workerinput[SESSION_DIRECTORY_INPUT] = str(self._session.config.directory)
            self._runs_locally = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._prepare_session(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if session.items and not self._config.option.collectonly:
            self._prepare_session([item.nodeid for item in session.items])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if encoded := getattr(report, "failstop_result", None):
            self._session.add_worker_result(
                msgspec.json.decode(encoded, type=Result), vars(report).pop("failstop_logs")
            )

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        results = self._session.results
        self._session.close(interrupted=bool(results) and session.exitstatus == pytest.ExitCode.INTERRUPTED)
        has_other_failures = session.testsfailed > sum(result.is_unexpected for result in results)
        if results and session.exitstatus in (ExitStatus.GOOD, ExitStatus.BAD) and not has_other_failures:
            session.exitstatus = self._session.adjust_exit_status(get_exit_status(results))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if results := self._session.results:
            terminalreporter.section("failstop")
            terminalreporter.line(terminal.format_summary(results, colour=terminalreporter.hasmarkup))
            terminalreporter.line(f"Results: {self._session.config.directory}")

    def _prepare_session(self, node_ids: Sequence[str]) -> None:
        """Under xdist the controller has only the items' ids, so it has to build their specs again."""
        if self._is_prepared:
            return
        self._is_prepared = True
        run_ids = {node_id.partition("::")[2] for node_id in node_ids}
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        try:
            specs = [
                spec for spec in self._config.stash[SELECTION_KEY].build_specs(self._load_arms()) if spec.id in run_ids
            ]
            self._session.register_specs(specs)
            if specs and self._runs_locally:
                is_serial = len(self._config.getoption("tx", ())) < 2
                self._session.start_builds(specs, reporter.write_line if reporter else print, wait=is_serial)
        except (CannotJudge, UsageError) as error:
            pytest.exit(str(error), returncode=ExitStatus.NOT_JUDGED)

    def _load_arms(self) -> list[CatalogueArm]:
        """Search pytest's arguments, because pytest truncates the paths in ids that are outside its root."""
        roots = [self._config.invocation_params.dir / argument.partition("::")[0] for argument in self._config.args]
        paths = [path for root in roots for path in (sorted(root.rglob("case.py")) if root.is_dir() else [root])]
        paths.sort(key=lambda path: (*loader.FOUNDING, path.parent.name).index(path.parent.name))
        return [arm for path in paths if path.name == "case.py" for arm in loader.load_case_file(path)]
