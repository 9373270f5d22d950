"""How the terminal, Markdown and JUnit show stacks, exceptions, collectives and the root cause."""

from copy import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.model.events import BlameReported, ExceptionInfo, ExceptionRaised, Handling, KillCalled, SignalReceived
from failstop.model.faults import Trigger
from failstop.model.frames import Frame
from failstop.model.record import Collective, Memory, Process, Record, Snapshot, StopReason, Stream
from failstop.model.results import Outcome
from failstop.model.root_cause import CauseKind, RootCause
from failstop.reports import junit, markdown
from failstop.reports.changes import Report
from failstop.reports.evidence import explain_result
from failstop.reports.stack_groups import build_stack_sections
from failstop.reports.stacks import format_collapsed_stack, format_full_stack
from failstop.runner.result_loader import read_results
from support import CHECKOUT

PROBE_FRAME = Frame("hook", "/env/site-packages/failstop/probe/failstop_hooks.py", 1)
LOST_PEER = "[/gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:{}"


def create_user_frame(function, source=""):
    return Frame(function, "train.py", 7, source)


def create_library_frame(function, path="torch/nn.py"):
    return Frame(function, f"/env/lib/python3.12/site-packages/{path}", 3)


def create_rank(rank, function="train", **fields):
    return Process(pid=1000 + rank, parent=1, rank=rank, started_s=1, stack=(create_user_frame(function),), **fields)


def create_record(processes, **fields):
    return Record(
        trigger=Trigger.EXIT, ending=StopReason.TIMEOUT, verdict_s=9, processes=processes, memory=Memory(), **fields
    )


def create_exception(rank, at_s, exception, handling=Handling.UNCAUGHT, **fields):
    return ExceptionRaised(at_s=at_s, pid=1000 + rank, rank=rank, handling=handling, exception=exception, **fields)


def create_result(record, cause=None):
    stored = read_results(CHECKOUT / "tests/data/format-1.json").runs[0]
    summary = f"{cause.description}; it timed out" if cause else "it timed out"
    verdict = {"outcome": Outcome.VIOLATED, "expected": False, "details": ["hang: it ran on"], "known": None}
    return replace(stored, id="job", subject=None, record=record, root_cause=cause, summary=summary, **verdict)


def get_section(text, title):
    """Return the lines of the section whose title starts with `title`, without their indentation."""
    [section] = [section for section in text.split("\n\n") if section.startswith(title)]
    return [line.strip() for line in section.splitlines()[1:]]


def test_library_frames_collapse_to_the_called_function_and_the_top_of_the_stack():
    stack = (
        PROBE_FRAME,
        *map(create_library_frame, ["all_gather", "gather", "sync"]),
        create_library_frame("compute", "torchmetrics/metric.py"),
        create_library_frame("wrapper", "torchmetrics/metric.py"),
        create_user_frame("on_train_epoch_end", "self.seen.compute()"),
        create_library_frame("call_hook", "lightning/call.py"),
        create_library_frame("decorate_context"),
        create_library_frame("fit", "lightning/trainer.py"),
        create_user_frame("<module>"),
        *[Frame("_run_code", "<frozen runpy>", 1)] * 2,
    )
    assert format_collapsed_stack(stack) == [
        "all_gather (torch/nn.py:3)",
        "... 2 frames in torch",
        "compute (torchmetrics/metric.py:3)",
        "wrapper (torchmetrics/metric.py:3)",
        "on_train_epoch_end (train.py:7): self.seen.compute()",
        "... 2 frames in lightning, torch",
        "fit (lightning/trainer.py:3)",
        "<module> (train.py:7)",
        "... 2 frames in runpy",
    ]
    assert len(format_full_stack(stack)) == len(stack) - 1


def test_recursion_is_folded_with_its_count():
    stack = (*[create_user_frame("visit"), create_user_frame("walk")] * 50, create_user_frame("main"))
    assert format_collapsed_stack(stack)[2:] == ["... the previous 2 lines repeat 49 more times", "main (train.py:7)"]


@given(st.lists(st.sampled_from(["user", "library", "probe"]), max_size=60))
def test_collapsing_keeps_every_user_frame_in_order_and_counts_all_others(kinds):
    constructors = {"user": create_user_frame, "library": create_library_frame, "probe": lambda _: PROBE_FRAME}
    stack = tuple(constructors[kind](f"function{index}") for index, kind in enumerate(kinds))
    lines = format_collapsed_stack(stack)
    assert [line for line in lines if "train.py" in line] == [str(frame) for frame in stack if frame.is_user_code]
    frame_count = sum(int(line.split()[1]) if line.startswith("...") else 1 for line in lines)
    assert frame_count == len(kinds) - kinds.count("probe")


def test_relevant_threads_and_tasks_are_shown_and_the_others_counted():
    waiting = (create_library_frame("wait"),)
    executor_task = (Frame("_WorkItem.run", "/usr/lib/python3.12/concurrent/futures/thread.py", 58),)
    threads = {"tqdm": waiting, "feeder": waiting, "writer": waiting, "pool_0": executor_task, "pool_1": executor_task}
    snapshot = Snapshot(at_s=9, non_daemon_threads=("writer",), tasks={"main": (create_user_frame("serve"),)})
    process = create_rank(0, threads=threads | {"uploader": (create_user_frame("upload"),)}, snapshot=snapshot)
    [section] = build_stack_sections(create_record([process]), None, 8)
    assert [line for line in section.lines[1:] if not line.startswith(" ")] == [
        "non-daemon thread writer:",
        "threads pool_0, pool_1:",
        "thread uploader:",
        "asyncio task main:",
        "and 2 threads with only library frames",
    ]
    assert "threads tqdm, feeder, writer:" in section.uncollapsed_lines


def test_a_helper_process_has_a_stack_only_if_no_other_is_alive():
    helper = Process(pid=5, parent=1, started_s=0, command="resource_tracker", stack=(create_library_frame("main"),))
    for processes, expected_name in [([helper, create_rank(0)], "rank 0"), ([helper], "process 5")]:
        titles = [section.title for section in build_stack_sections(create_record(processes), None, 8)]
        assert titles == [f"stack of {expected_name}, innermost first"]


def test_of_256_ranks_the_root_cause_the_outliers_and_the_majority_are_shown():
    functions = {rank: f"stage{rank // 2}" for rank in range(20)} | {137: "evaluate"}
    ranks = [create_rank(rank, functions.get(rank, "train")) for rank in range(256)]
    cause = RootCause(kind=CauseKind.MISSING_RANK, description="rank 19 is missing", rank=19, pid=1019)
    text = explain_result(create_result(create_record(ranks), cause))
    names = [line.removeprefix("stack of ").partition(", inner")[0] for line in text.splitlines() if "stack of" in line]
    assert (names[:2], names[-1], len(names)) == (["ranks 18, 19", "rank 137"], "ranks 20-136, 138-255", 8)
    assert get_section(text, "stacks that are only") == ["ranks 10-17"]
    assert any("rank 137" in line for line in get_section(text, "processes"))


def test_pending_collectives_are_grouped_with_the_fewest_ranks_first():
    entry = Collective(group="0", sequence=4, operation="all_reduce", sizes="Float[8]", started_s=2, is_pending=True)
    entries = {7: replace(entry, operation="all_gather"), 9: replace(entry, sequence=3, is_pending=False)}
    snapshots = (Snapshot(at_s=9, collectives=(entries.get(rank, entry),)) for rank in range(256))
    ranks = [create_rank(rank, snapshot=snapshot) for rank, snapshot in enumerate(snapshots)]
    assert get_section(explain_result(create_result(create_record(ranks))), "pending collectives") == [
        "rank 7: group 0, sequence 4, all_gather of Float[8]",
        "rank 9: none; the last was group 0, sequence 3, all_reduce of Float[8]",
        "ranks 0-6, 8, 10-255: group 0, sequence 4, all_reduce of Float[8]",
    ]


@pytest.fixture
def failed_save():
    """A result in which rank 0 raises an exception, and its 255 peers then lose their connections."""
    exception = ExceptionInfo("RuntimeError", "cannot save\n::error::", (create_user_frame("save"),))
    origin = ExceptionInfo("OSError", "No space left", (create_library_frame("write"),))
    events = [
        create_exception(5, 1.5, ExceptionInfo("KeyError", "cache"), Handling.LOGGED),
        create_exception(0, 1.9, exception, Handling.LOGGED),
        create_exception(0, 2, exception, origin=origin),
        *(create_exception(rank, 3, ExceptionInfo("RuntimeError", LOST_PEER.format(rank))) for rank in range(1, 256)),
        KillCalled(at_s=4, pid=1, target=-1001, signal=15),
        SignalReceived(at_s=4.1, pid=1001, rank=1, signal=15),
        BlameReported(at_s=5, rank=1, launcher="torchrun", source="stderr", line="Root Cause: rank 1"),
    ]
    processes = [Process(pid=1, started_s=0), *map(create_rank, range(256))]
    streams = [Stream("stdout", 6, "saving"), Stream("stderr", 6, "BANNER")]
    details = {"rank": 0, "pid": 1000, "at_s": 2, "exception": "RuntimeError: cannot save", "frame": exception.stack[0]}
    cause = RootCause(kind=CauseKind.EXCEPTION, description="rank 0 could not save", **details)
    return create_result(create_record(processes, events=events, streams=streams), cause)


def test_the_first_exception_is_quoted_in_place_of_the_banner(failed_save):
    text = explain_result(failed_save)
    assert text.count("rank 0 could not save") == 1
    assert "cause:    exception, in rank 0, at train.py:7" in text
    assert get_section(text, "exception of rank 0 (uncaught)") == [
        "RuntimeError: cannot save",
        "| ::error::",
        "save (train.py:7)",
        "its chain of exceptions started with:",
        "OSError: No space left",
        "write (torch/nn.py:3)",
    ]
    assert get_section(text, "consequences") == ["ranks 1-255: RuntimeError: Connection closed by peer [127.0.0.1]:1"]
    assert get_section(text, "other exceptions") == ["rank 5: KeyError: cache (caught)"]
    assert get_section(text, "attributions") == ["torchrun named rank 1 as the cause: Root Cause: rank 1"]
    assert ("saving" in text, "BANNER" in text) == (True, False)


def test_the_timeline_has_exceptions_signals_and_attributions(failed_save):
    assert get_section(explain_result(failed_save), "timeline")[2:-1] == [
        "2.00 s  rank 0 raised RuntimeError (uncaught)",
        "3.00 s  ranks 1-255 raised RuntimeError (uncaught), the last at 3.00 s",
        "4.00 s  rank 1 got SIGTERM from the main process",
        "4.10 s  rank 1 handled SIGTERM",
        "5.00 s  torchrun named rank 1 as the cause",
    ]


@pytest.mark.parametrize("cause", [None, RootCause(kind=CauseKind.UNKNOWN, description="no process was seen to fail")])
def test_without_a_known_root_cause_no_exception_is_called_a_consequence(failed_save, cause):
    text = explain_result(create_result(failed_save.record, cause))
    assert ("consequences" in text, "BANNER" in text, "cause:    unknown" in text) == (False, True, bool(cause))


def test_an_interrupted_run_prints_the_description_that_its_summary_lacks(failed_save):
    text = explain_result(replace(failed_save, outcome=Outcome.ERROR, summary="the run was interrupted by SIGINT"))
    assert "cause:    exception: rank 0 could not save" in text


def test_markdown_and_junit_lead_with_the_root_cause(failed_save):
    report = Report(runs=[failed_save, replace(create_result(failed_save.record), id="old")])
    headline = "root cause (exception): rank 0 could not save"
    assert f"- `job`: `{headline}`; `hang: it ran on`\n- `old`: `hang: it ran on`" in markdown.render_report(report)
    failures = ElementTree.fromstring(junit.render_report(report)).iter("failure")
    assert [failure.get("message") for failure in failures] == [f"{headline}; it timed out", "it timed out"]
