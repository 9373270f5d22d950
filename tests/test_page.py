"""The HTML report in a browser, and the rule for superseded attempts that every report format shares."""

import itertools
import json
import shutil
import subprocess
import sys
from copy import replace
from xml.etree import ElementTree

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from failstop.model.cases import Role
from failstop.model.contracts import Fails
from failstop.model.errors import ExitStatus
from failstop.model.frames import Frame
from failstop.model.injection import parse_injection
from failstop.model.record import Process, Stream
from failstop.model.results import CaseMetadata, Outcome, Results
from failstop.model.root_cause import CauseKind, RootCause
from failstop.model.verification import (
    Bisection,
    Build,
    Decision,
    Rate,
    Verification,
    VerificationInputs,
    VerificationOutcome,
)
from failstop.reports.changes import Report, find_reruns
from failstop.runner.result_loader import read_results

BROWSER_PATH = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "</script><img src=x onerror=document.title=1>"
JOB_SOURCES = {
    "held": "print('FAULT'); print('OSError: disk lost'); sys.exit(1)",
    "hung": f"print('FAULT'); print('KeyError: \"shard\" {MARKUP}', 'x' * 500); signal.pause()",
    "verbose": "print('first line'); print('filler\\n' * 9000); print('FAULT'); print('disk lost'); sys.exit(1)",
}
RAISING_JOB = f"""
import json
def parse_shard():
    try: json.loads("")
    except ValueError: raise ValueError({MARKUP!r})
parse_shard()
"""
TRACEBACK = "\n".join(["Traceback (most recent call last):", *['  File "job.py", line 1'] * 80, "ImportError: libcuda"])


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    for name, source in JOB_SOURCES.items():
        options = [f"--name={name}", f"--results={name}", "--fault-line=FAULT", "--error=disk lost"]
        options.append("--within=0.3" if name == "hung" else "--within=30")
        command = [sys.executable, "-u", "-c", f"import signal, sys; {source}"]
        subprocess.run([sys.executable, "-m", "failstop", "run", *options, "--", *command], cwd=directory)
    (directory / "raising.py").write_text(RAISING_JOB)
    command = [sys.executable, "-m", "failstop", "run", "--results=raised", "--ranks=1", sys.executable, "raising.py"]
    subprocess.run(command, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def runs(results_directory):
    """One run for each outcome. They have the same id, contract and options."""
    held, hung = (
        read_results(next(results_directory.glob(f"{name}/*/results.json"))).runs[0] for name in ("held", "hung")
    )
    assert (held.outcome, hung.outcome) == (Outcome.HELD, Outcome.VIOLATED)
    held = replace(held, id="job", unchecked=[], scope="CPU")
    unjudged = replace(held, expected=False, record=None, latency_s=None)
    return {
        "held": held,
        "violated": replace(hung, id="job", contract=held.contract, repeat=held.repeat, unchecked=[], scope="CPU"),
        "error": replace(unjudged, outcome=Outcome.ERROR, summary=TRACEBACK),
        "skipped": replace(unjudged, outcome=Outcome.SKIPPED, summary="there is no accelerator"),
    }


@pytest.fixture(scope="module")
def browser():
    if not BROWSER_PATH:
        pytest.skip("needs chromium or google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1300, "height": 800}, offline=True)
    messages = []
    page.on("pageerror", lambda error: messages.append(error))
    page.on("console", lambda message: messages.append(message.text))
    yield page
    page.close()
    assert messages == []


@pytest.fixture
def write_sessions(tmp_path):
    def write(*sessions):
        paths = [tmp_path / f"session{index}.json" for index in range(len(sessions))]
        for path, session in zip(paths, sessions, strict=True):
            path.write_bytes(msgspec.json.encode(session))
        return paths

    return write


@pytest.fixture
def open_report(cli, page, tmp_path, write_sessions):
    def open_in_page(*sessions, arguments=()):
        completed = cli("report", *write_sessions(*sessions), *arguments, "--html=report.html")
        assert completed.returncode == 0, completed.stderr
        page.goto((tmp_path / "report.html").as_uri())

    return open_in_page


@pytest.fixture(scope="module")
def nightly_url(runs, results_directory):
    """The URL of a report with every outcome, in which two runs have the id `pool[fixed]`."""
    session = create_session(
        1,
        assign_case(runs["held"], "pool"),
        assign_case(runs["violated"], "pool"),
        assign_case(runs["held"], "dataloader_worker_teardown_deadlock"),
        assign_case(runs["error"], "loader"),
        assign_case(runs["skipped"], "collective"),
    )
    (results_directory / "nightly.json").write_bytes(msgspec.json.encode(session))
    command = [sys.executable, "-m", "failstop", "report", "nightly.json", "--html=nightly.html"]
    subprocess.run(command, cwd=results_directory, check=True)
    return (results_directory / "nightly.html").as_uri()


@pytest.fixture
def nightly_page(page, nightly_url):
    page.goto(nightly_url)
    return page


def create_session(day, *runs, **fields):
    """Return a session written on `day`, or with no time if that is None. Each run gets its own directory."""
    stored_runs = [replace(run, folder=f"{day}/{run.outcome}-{index}") for index, run in enumerate(runs)]
    return Results(runs=stored_runs, written=day and f"2027-01-{day:02}T00:00:00Z", **fields)


def assign_case(run, case, candidate=None):
    subject = CaseMetadata(
        case=case, arm="fixed", role=Role.FIXED, package="lib", caveat="", versions={"lib": "1.5"}, candidate=candidate
    )
    return replace(run, id=f"{case}[fixed]", subject=subject)


def merge_sessions(*sessions):
    merged_runs = [run for session in sessions for run in session.runs]
    return Report(runs=merged_runs, reruns=find_reruns(merged_runs, sessions))


def get_chip(page, index):
    return page.locator(f"#grids [data-run='{index}']")


def list_grid_indexes(page):
    return sorted(page.locator("#grids [data-run]").evaluate_all("chips => chips.map(chip => +chip.dataset.run)"))


def get_fact(page, name):
    return page.locator(f"dialog dt:text-is('{name}') + dd")


@pytest.mark.parametrize(
    ("outcomes_by_session", "superseded_count", "status"),
    [
        ([["violated"], ["held"]], 1, ExitStatus.GOOD),
        ([["held"], ["violated"]], 1, ExitStatus.BAD),
        ([["error"], ["held"]], 1, ExitStatus.GOOD),
        ([["violated"], ["skipped"]], 0, ExitStatus.BAD),
        ([["violated"], ["error"]], 0, ExitStatus.BAD),
        ([["error"], ["skipped"]], 0, ExitStatus.NOT_JUDGED),
        ([["violated"], ["held"], ["error"]], 1, ExitStatus.NOT_JUDGED),
        ([["violated"], ["held"], ["violated"]], 2, ExitStatus.BAD),
        ([["violated", "held"]], 0, ExitStatus.BAD),
        ([["violated", "held"], ["held"]], 0, ExitStatus.BAD),
        ([["violated", "held"], ["held", "skipped"]], 0, ExitStatus.BAD),
        ([["violated", "held"], ["held", "held"]], 2, ExitStatus.GOOD),
        ([["held"], ["violated", "held"]], 1, ExitStatus.BAD),
    ],
)
def test_session_times_decide_which_attempts_count(runs, outcomes_by_session, superseded_count, status):
    sessions = [
        create_session(day, *(runs[outcome] for outcome in outcomes))
        for day, outcomes in enumerate(outcomes_by_session, start=1)
    ]
    for ordered_sessions in itertools.permutations(sessions):
        report = merge_sessions(*ordered_sessions)
        assert (len(report.superseded_runs), report.status) == (superseded_count, status)
        listed_directories = {change.run.folder for changes in report.changes.values() for change in changes}
        assert listed_directories == {run.folder for run in report.runs if report.is_failing(run)}


@pytest.mark.parametrize(("earlier_day", "later_day"), [(1, 1), (None, 2), (1, None)])
def test_an_equal_or_missing_session_time_supersedes_nothing(runs, earlier_day, later_day):
    sessions = create_session(earlier_day, runs["violated"]), create_session(later_day, runs["held"]), create_session(9)
    assert merge_sessions(*sessions).status is ExitStatus.BAD


@pytest.mark.parametrize(
    "difference", [{"id": "other"}, {"contract": Fails(within=600)}, {"scope": "GPU"}, {"unchecked": ["shm-leak"]}]
)
def test_a_different_or_less_checked_run_does_not_hide_a_violation(runs, difference):
    report = merge_sessions(create_session(1, runs["violated"]), create_session(2, replace(runs["held"], **difference)))
    assert report.status is ExitStatus.BAD


def test_a_job_with_other_options_does_not_hide_a_violation(runs):
    later = replace(runs["held"], repeat=runs["held"].repeat.replace(" -- ", " --timeout=600 -- ", 1))
    assert merge_sessions(create_session(1, runs["violated"]), create_session(2, later)).status is ExitStatus.BAD


def test_a_test_on_another_xdist_worker_does_not_hide_a_violation(runs):
    sessions = create_session(1, runs["violated"]), create_session(2, runs["held"])
    assert merge_sessions(*(replace(session, command="pytest") for session in sessions)).status is ExitStatus.BAD


def test_the_pinned_release_does_not_supersede_a_candidate(runs):
    candidate, pinned = assign_case(runs["violated"], "pool", "lib==2.0"), assign_case(runs["held"], "pool")
    assert merge_sessions(create_session(1, candidate), create_session(2, pinned)).status is ExitStatus.BAD


@pytest.mark.parametrize("track", ["baseline", "candidate", "1.2"])
def test_runs_of_verifications_and_bisections_are_not_superseded(runs, track):
    earlier, later = (replace(runs[outcome], track=track) for outcome in ("violated", "held"))
    assert merge_sessions(create_session(1, earlier), create_session(2, later)).superseded_runs == []


def test_every_format_reports_a_superseded_attempt(cli, runs, write_sessions, tmp_path):
    paths = write_sessions(create_session(2, runs["held"]), create_session(1, runs["violated"]))
    completed = cli("report", *paths, "--check", "--junit=out.xml", "--markdown=out.md", "--json=out.json")
    assert (completed.returncode, completed.stdout) == (0, "2 runs (1 superseded): green\n")
    message = "VIOLATED: hang; superseded by a later run: held"
    markdown = (tmp_path / "out.md").read_text()
    assert f"### Superseded attempts (1)\n\n- `job`: `{message}`" in markdown
    assert "### Failing" not in markdown
    root = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("2", "0")
    assert root.find(".//testcase[@name='job (superseded)']/skipped").get("message") == message
    assert len(json.loads((tmp_path / "out.json").read_text())["runs"]) == 2


def test_the_lists_and_the_grid_agree_after_a_rerun(page, open_report, runs):
    failures = [assign_case(runs["violated"], case) for case in ("flaky", "broken")]
    open_report(create_session(2, assign_case(runs["held"], "flaky"), failures[1]), create_session(1, *failures))
    expect(page.locator("#totals button")).to_have_text(["1 failing", "1 held", "2 superseded"])
    assert [page.locator(f"{section} .bad").count() for section in ("#news", "#grids")] == [1, 1]
    expect(get_chip(page, 2)).to_contain_text("superseded")
    get_chip(page, 2).click()
    page.click("dialog .rerun button")
    expect(page.locator("dialog h2")).to_have_text("flaky[fixed] held")


def test_a_run_has_a_url_that_survives_a_reload(nightly_page):
    page = nightly_page
    page.fill("#filter", "pool")
    get_chip(page, 1).click()
    page.reload()
    expect(page.locator("dialog h2")).to_have_text("pool[fixed] VIOLATED: hang")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator("#filter")).to_have_value("pool")
    assert list_grid_indexes(page) == [0, 1]
    page.go_forward()
    expect(page.locator("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    assert page.url.endswith("#filter=pool")


def test_closing_a_linked_run_stays_on_the_page(page, nightly_url):
    page.goto(f"{nightly_url}#run=loader[fixed]")
    page.click("dialog .close")
    expect(page.locator("dialog")).to_be_hidden()
    assert page.url == nightly_url


@pytest.mark.parametrize("fragment", ["run=absent", "run=pool[fixed]&n=9", "run=%&n=x&show=constructor"])
def test_a_link_to_an_absent_run_shows_a_notice(page, nightly_url, fragment):
    page.goto(f"{nightly_url}#{fragment}")
    expect(page.locator("#notice")).to_contain_text("is not in this report")
    assert len(list_grid_indexes(page)) == 5


def test_a_total_filters_the_runs_that_it_counts(nightly_page):
    page = nightly_page
    expect(page.locator("#totals button")).to_have_text(["2 failing", "2 held", "1 no verdict"])
    page.click("#totals .bad")
    page.reload()
    expect(page.locator("#match-count")).to_have_text("2 of 5 runs match")
    assert list_grid_indexes(page) == [1, 3]
    page.click("#totals [aria-pressed=true]")
    assert len(list_grid_indexes(page)) == 5


def test_the_filter_searches_visible_text_and_error_messages(nightly_page):
    expected_indexes_by_text = {
        "cures it": [0, 1, 2, 3, 4],  # a column heading
        "> 30 s hang": [1],
        "no accelerator": [4],
        "LIBCUDA": [3],
        "oserror pool": [0],
        'keyerror "shard" <img': [1],  # a log line that matches no pattern of the contract
        "absent": [],
    }
    for text, expected_indexes in expected_indexes_by_text.items():
        nightly_page.fill("#filter", text)
        assert list_grid_indexes(nightly_page) == expected_indexes, text
        expect(nightly_page.locator("#match-count")).to_have_text(f"{len(expected_indexes)} of 5 runs match")
    expect(nightly_page.locator("#news")).to_be_empty()


def test_a_traceback_is_collapsed_and_keeps_its_line_breaks(nightly_page):
    page = nightly_page
    assert page.locator("#grids").bounding_box()["y"] < 400
    page.click("#news summary:has-text('ImportError: libcuda')")
    assert page.inner_text("#news pre") == TRACEBACK
    get_chip(page, 3).click()
    assert page.inner_text("dialog .summary") == TRACEBACK


def test_the_lists_and_the_dialog_lead_with_the_root_cause(page, open_report, results_directory):
    open_report(arguments=[results_directory / "held", results_directory / "raised"])
    expect(page.locator("#news .notes > :first-child")).to_contain_text("root cause (exception): rank 0 raised")
    for text in ("root cause (exception)", "jsondecodeerror", "parse_shard"):
        page.fill("#filter", text)
        expect(page.locator("#match-count")).to_have_text("1 of 2 runs match")
    page.click("#news [data-run]")
    cause = page.locator("dialog h2 + .root-cause")
    expect(cause.locator("h3").first).to_have_text("Root cause: exception")
    expect(get_fact(page, "Rank")).to_have_text("0")
    expect(get_fact(page, "Exception")).to_contain_text(f"ValueError: {MARKUP}")
    expect(get_fact(page, "Location")).to_contain_text("parse_shard (")
    assert page.inner_text("dialog").count(cause.locator(".description").inner_text()) == 1
    expect(cause.locator("pre").first).to_contain_text("its chain of exceptions started with:\nJSONDecodeError")
    assert (page.title(), page.locator("img").count()) == ("failstop", 0)
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.locator("dialog").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")


def test_an_unknown_root_cause_is_labelled_and_an_absent_one_is_not_shown(page, open_report, runs):
    unknown = RootCause(kind=CauseKind.UNKNOWN, description="no process was seen to fail")
    open_report(create_session(1, *(replace(runs["violated"], root_cause=cause) for cause in (unknown, None))))
    expect(page.locator("#news .cause")).to_have_text(["root cause (unknown): no process was seen to fail"])
    for index, expected_titles in enumerate([["Root cause: unknown"], []]):
        get_chip(page, index).click()
        expect(page.locator("dialog .root-cause h3")).to_have_text(expected_titles)
        expect(page.locator("dialog .summary")).to_have_text(runs["violated"].summary)
        page.click("dialog .close")


def test_a_collapsed_stack_expands_to_all_its_frames(page, open_report, runs):
    library_frames = (Frame(f"layer{index}", "/env/site-packages/torch/nn.py", 1) for index in range(9))
    process = Process(pid=1, rank=0, started_s=0, stack=(*library_frames, Frame("train", "train.py", 1)))
    record = replace(runs["violated"].record, processes=[process])
    open_report(create_session(1, replace(runs["violated"], record=record)))
    get_chip(page, 0).click()
    section = page.locator("dialog section:has(h3:text('Stack of rank 0'))")
    assert ("... 7 frames in torch" in section.inner_text(), "layer4" in section.inner_text()) == (True, False)
    section.get_by_text("All frames").click()
    assert "layer4" in section.inner_text()


def test_the_key_explains_colours_seconds_and_terms(nightly_page):
    nightly_page.click("#key summary")
    terms = set(nightly_page.locator("#key dt").all_inner_texts())
    assert {"failing", "held", "superseded", "1.2 s", "> 30 s", "Excused", "hang", "wrong-error"} <= terms


def test_a_green_run_explains_how_it_met_its_contract(page, open_report, runs):
    held = runs["held"]

    def create_variant(name, contract, processes, **record_fields):
        record = replace(held.record, processes=processes, **record_fields)
        return replace(held, id=name, contract=contract, record=record)

    exited = Process(pid=1, rank=0, started_s=0, ended_s=0.01, status=1)
    excused = Process(pid=2, rank=1, started_s=0, excused=True)
    lost_node = [exited, excused, replace(excused, pid=3, rank=None, parent=2)]
    variants = [
        create_variant("frozen", held.contract, [exited, replace(excused, state="T")]),
        create_variant("one-rank", replace(held.contract, rank=0), [exited, excused]),
        create_variant("lost", held.contract, lost_node, injections=(parse_injection("node-loss"),)),
        create_variant("killed", replace(held.contract, cause_signal=9), [replace(exited, status=-9)], matches={}),
    ]
    open_report(create_session(1, held, *variants))
    expect(page.locator("#headline.good")).to_have_text("green")
    expect(page.locator("#totals button")).to_have_text(["0 failing", "5 held"])
    expect(page.locator("#news")).to_be_empty()
    for index, fact, expected_text in [
        (0, "Error seen", "in stdout at"),
        (0, "Error seen", "OSError: disk lost"),
        (1, "Excused", "rank 1 did not have to exit: a rank that is frozen"),
        (2, "Excused", "only to rank 0"),
        (3, "Excused", "a lost node"),
        (3, "Excused", "process 3 did not have to exit: the descendants"),
        (4, "Error seen", "rank 0 died of SIGKILL"),
    ]:
        get_chip(page, index).click()
        expect(get_fact(page, fact)).to_contain_text(expected_text)
        expect(page.locator("svg .alive")).to_have_count(0)
        page.click("dialog .close")


def test_only_a_single_click_on_the_backdrop_closes_the_dialog(nightly_page):
    page = nightly_page
    page.locator("#news [data-run='1']").dblclick(position={"x": 5, "y": 5})  # the backdrop will cover this point
    page.locator("dialog .summary").hover()
    page.mouse.down()
    page.mouse.move(5, 400)
    page.mouse.up()
    # Closing is asynchronous. A pending traversal would remove the fragment in the reload.
    page.reload()
    expect(page.locator("dialog")).to_be_visible()
    page.mouse.click(5, 400)
    expect(page.locator("dialog")).to_be_hidden()


def test_logs_wrap_and_an_empty_log_is_listed(nightly_page):
    page = nightly_page
    get_chip(page, 1).click()
    expect(page.locator("dialog .log")).to_contain_text(MARKUP)
    assert page.locator("dialog .log").evaluate("log => log.scrollWidth <= log.clientWidth")
    expect(page.locator("dialog h3").last).to_have_text("stderr is empty")
    assert (page.title(), page.locator("img").count()) == ("failstop", 0)


def test_the_command_is_copied_or_else_selected(nightly_page, runs):
    page = nightly_page
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    get_chip(page, 0).click()
    page.click("text=Copy command")
    expect(page.locator("dialog h3 button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == runs["held"].repeat
    page.evaluate("delete Navigator.prototype.clipboard")
    page.click("dialog h3 button")
    assert page.evaluate("getSelection().toString()") == runs["held"].repeat


def test_names_break_only_at_punctuation_on_a_phone(nightly_page):
    page = nightly_page
    page.set_viewport_size({"width": 380, "height": 800})
    line_counts = page.locator("#grids .name, #news .name").evaluate_all(
        """names => names.flatMap(name => [...name.childNodes]).filter(node => node.data).map(node => {
            const range = new Range();
            range.selectNode(node);
            return node.data.includes(" ") ? 1 : range.getClientRects().length;
        })"""
    )
    assert set(line_counts) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_truncated_log_is_labelled_and_scrolled_to_its_end(page, open_report, results_directory, runs):
    # This log lacks only its first 100 bytes, and its file is absent.
    record = replace(runs["held"].record, streams=[Stream("stdout", 4196, "é" * 2048)])
    open_report(create_session(1, replace(runs["held"], record=record)), arguments=[results_directory / "verbose"])
    get_chip(page, 0).click()
    expect(page.locator("dialog h3").last).to_have_text("End of stdout (4196 bytes in total)")
    page.click("dialog .close")
    get_chip(page, 1).click()
    expect(page.locator("dialog")).to_contain_text("End of stdout")
    log = page.locator("dialog .log")
    assert (len(log.inner_text()), log.inner_text().endswith("disk lost\n")) == (32 << 10, True)
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") <= 1


def test_the_answers_of_verify_and_bisect_decide_the_status(page, open_report, runs):
    inputs = VerificationInputs(packages=["lib"], baseline=Build("lib 1.2"), candidate=Build("lib 1.5"))
    decision = Decision(VerificationOutcome.FIXED, "the hang is gone", Rate(1, 1, 0, 1), Rate(0, 1, 0, 1), "CPU", {})
    bisection = Bisection("lib", "1.2", "1.5", True, [], "lib 1.5 is the first release that holds")

    def create_comparison_runs(*tracks):
        for outcome, track in zip(("violated", "held"), tracks, strict=True):
            yield replace(runs[outcome], id=f"job@{track}", track=track)

    open_report(
        create_session(
            1, *create_comparison_runs("baseline", "candidate"), verification=Verification(inputs, decision)
        ),
        create_session(2, *create_comparison_runs("1.2", "1.5"), bisection=bisection),
    )
    expect(page.locator("#news pre")).to_contain_text(["FIXED (CPU): the hang is gone", bisection.summary])
    expect(page.locator("#headline")).to_have_text("green")
    expect(page.locator("#totals button")).to_have_text(["0 failing", "2 held", "2 known or compared"])


def test_a_missing_shard_is_red_and_is_never_filtered_out(page, open_report, runs, tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps({"shards": {"small": ["job"], "large": ["other"]}}))
    open_report(create_session(1, runs["held"]), arguments=["--expect=plan.json"])
    page.click("#totals [value=bad]")
    expect(page.locator("#headline.bad")).to_have_text("RED")
    expect(page.locator("#news li")).to_have_text("shard large lacks 1 of its 1 runs")
