"""What the supervisor records and logs, and what the analysis concludes from the events alone."""

import logging
import re
import signal
from copy import replace
from types import SimpleNamespace

import msgspec
import pytest

from failstop.analysis.results import judge_again
from failstop.model.events import FaultInjected, LineMatched, PointCounted, PointReached, ProcessExited, SignalSent
from failstop.model.faults import FAULT_KINDS, FaultKind, Trigger
from failstop.model.injection_points import INJECTION_POINTS, InjectionPoint
from failstop.model.needs import Need
from failstop.model.record import Record
from failstop.model.results import Result
from failstop.supervisor.capabilities import CAPABILITIES
from failstop.supervisor.collectors.base import Collector
from failstop.supervisor.collectors.registry import CollectorSet
from failstop.supervisor.event_log import MAX_EVENTS_PER_TYPE, EventLog
from failstop.supervisor.faults.actions import FAULT_ACTIONS
from failstop.supervisor.faults.probe_channel import MessageKind
from support import read_log

LAUNCHER = """
    def work(): pass
    if not os.fork(): work(); os._exit(0)
    os.wait(); print("first: SIGKILL", file=sys.stderr); sys.exit("second: SIGKILL")
"""
LOG_LINE = re.compile(r"\d\d:\d\d:\d\d\.\d{3} \[(\d+)\] failstop\.([\w.]+): .*")


def list_events(result, event_type):
    return [event for event in result.record.events if isinstance(event, event_type)]


def test_the_events_of_an_injection_are_in_order(failstop, script):
    result = failstop.check(script(LAUNCHER), inject="kill:call=work")
    event_types = [type(event) for event in result.record.events]
    assert event_types.index(PointReached) < event_types.index(FaultInjected) < event_types.index(LineMatched)
    [sent], [matched], [exited] = (list_events(result, kind) for kind in (SignalSent, LineMatched, ProcessExited))
    assert (sent.pid, sent.signal) == (result.record.fault.pid, signal.SIGKILL)
    assert (matched.source, matched.line) == ("stderr", "first: SIGKILL")
    assert (exited.pid, exited.status) == (result.record.launched[0].pid, 1)


def test_a_matched_line_has_the_rank_of_its_stream(failstop):
    result = failstop.check(["sh", "-c", "echo done $RANK"], ranks=2, proof="done")
    assert {(event.rank, event.line) for event in list_events(result, LineMatched)} == {(0, "done 0"), (1, "done 1")}


def test_a_missed_injection_is_explained_from_the_stored_events(failstop, script):
    result = failstop.run(script("def work(): pass\nwork(); work()"), inject="kill:call=work,nth=3")
    stored = msgspec.json.decode(msgspec.json.encode(result), type=Result)
    assert stored.record.undelivered is None
    assert judge_again(stored).summary == result.summary
    assert "the main process reached 2" in result.summary

    events = [replace(event, count=1) if isinstance(event, PointCounted) else event for event in stored.record.events]
    edited = replace(stored, record=replace(stored.record, events=events))
    assert "the main process reached 1" in judge_again(edited).summary


def test_a_record_without_events_keeps_its_stored_reason(failstop):
    result = failstop.check(["sh", "-c", "echo FAULT; exit 1"], fault_line="FAULT")
    judged = judge_again(replace(result, record=replace(result.record, events=[], undelivered="a stored reason")))
    assert (judged.outcome, judged.summary) == ("error", "a stored reason")


def test_many_events_of_one_type_do_not_displace_others():
    log = EventLog()
    for index in range(10 * MAX_EVENTS_PER_TYPE):
        log.add_event(ProcessExited(at_s=index, status=0))
    log.add_event(FaultInjected(at_s=0.5, injection=0))
    assert len(log.list_events()) == MAX_EVENTS_PER_TYPE + 1
    assert isinstance(log.list_events()[1], FaultInjected)


def test_a_mark_of_an_unknown_kind_is_ignored(failstop, script):
    assert "custom" not in MessageKind
    failstop.check(script("import failstop_probe; failstop_probe.mark('custom')"))


def test_every_member_of_an_enum_has_a_row_in_its_tables():
    assert set(FaultKind) == FAULT_KINDS.keys() == FAULT_ACTIONS.keys()
    assert set(InjectionPoint) == INJECTION_POINTS.keys()
    assert set(Need) == CAPABILITIES.keys()


def test_a_failed_collector_is_reported_once_and_still_cleans_up():
    calls = []

    class FailingCollector(Collector):
        check = "failing"

        def take_sample(self, now, usage):
            raise ValueError("no device")

        def clean_up(self):
            calls.append("clean_up")

    class WorkingCollector(Collector):
        def take_sample(self, now, usage):
            calls.append(now)

    record = Record.from_abort(Trigger.EXIT, "")
    collectors = CollectorSet(SimpleNamespace(record=record), (FailingCollector, WorkingCollector))
    for now in (1, 2):
        collectors.take_sample(now, None)
    collectors.clean_up()
    assert calls == [1, 2, "clean_up"]
    assert [(entry.check, entry.why) for entry in record.unchecked] == [
        ("failing", "its collector failed with ValueError: no device")
    ]


def test_undecodable_bytes_reach_the_job_unchanged(failstop, script):
    job = [*script("print(os.fsencode(sys.argv[1]), os.environb[b'VALUE'])"), "a\udce9"]
    assert read_log(failstop.check(job, env={"VALUE": "b\udcff"})) == "b'a\\xe9' b'b\\xff'\n"


@pytest.mark.parametrize("arguments", [("--verbose", "run"), ("run", "-v")])
def test_verbose_logs_all_three_process_levels_without_secrets(cli, script, arguments):
    completed = cli(*arguments, "--inject=kill:call=work", "--", *script(LAUNCHER), "--api-key=S3CRET", "a\n::error::b")
    assert completed.returncode == 0, completed.stdout
    matches = [LOG_LINE.fullmatch(line) for line in completed.stderr.splitlines()]
    assert all(matches), completed.stderr
    pids = {match[2]: match[1] for match in matches}
    assert len({pids["runner.executor"], pids["supervisor.server"], pids["supervisor.monitor"]}) == 3
    assert "S3CRET" not in completed.stderr


def test_nothing_is_logged_by_default(cli):
    assert cli("run", "--", "true").stderr == ""


def test_pytest_captures_the_supervisors_log_records(failstop, caplog):
    with caplog.at_level(logging.INFO, logger="failstop"):
        failstop.check(["true"])
    assert "started the main process with pid" in caplog.text
