"""Renders a report as JUnit XML, with a test suite for each case and a test case for each run."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from failstop.model.errors import ExitStatus
from failstop.model.results import Outcome, group_by_case
from failstop.model.text import strip_control_characters
from failstop.reports import evidence
from failstop.reports.changes import Report
from failstop.reports.markdown import describe_supersession
from failstop.reports.root_causes import prepend_headline
from failstop.reports.verification import describe_verification

_INVALID_XML_CHARACTER = re.compile("[\ud800-\udfff\ufffe\uffff]")
_COUNT_ATTRIBUTE_BY_TAG = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def render_report(report: Report) -> str:
    root = Element("testsuites", name="failstop")
    for case, runs in group_by_case(report.runs).items():
        suite = SubElement(root, "testsuite", name=_sanitize_text(case))
        for run in runs:
            name, tag, message = run.id, "system-out", run.known or prepend_headline(run.summary, run)
            if rerun := report.get_rerun(run):  # it gets another name, because JUnit readers merge test cases by name
                name, tag, message = f"{run.id} (superseded)", "skipped", describe_supersession(run, rerun)
            elif report.is_failing(run):
                tag = "failure" if run.judged else "error"
            elif run.outcome is Outcome.SKIPPED or run.known:
                tag = "skipped"
            test = _add_test_case(suite, name, tag, message, evidence.explain_result(run))
            test.set("time", f"{run.record.verdict_s if run.record else 0:.3f}")
    if report.problems or report.verifications:
        suite = SubElement(root, "testsuite", name="failstop")
        for problem in report.problems:
            _add_test_case(suite, problem, "error", problem, "")
        for verification in report.verifications:
            decision = verification.decision
            tag = {ExitStatus.GOOD: "system-out", ExitStatus.BAD: "failure"}.get(decision.answer.status, "error")
            _add_test_case(
                suite,
                f"verify {verification.terms.candidate.label}",
                tag,
                decision.reason,
                describe_verification(verification),
            )
    for group in (root, *root):
        group.set("tests", str(len(group.findall(".//testcase"))))
        group.attrib.update(
            {attribute: str(len(group.findall(f".//{tag}"))) for tag, attribute in _COUNT_ATTRIBUTE_BY_TAG.items()}
        )
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _add_test_case(suite: Element, name: str, tag: str, message: str, text: str) -> Element:
    test = SubElement(suite, "testcase", classname=suite.get("name", ""), name=_sanitize_text(name))
    SubElement(
        test, tag, {"message": _sanitize_text(message)} if tag in _COUNT_ATTRIBUTE_BY_TAG else {}
    ).text = _sanitize_text(text)
    return test


def _sanitize_text(text: str) -> str:
    return _INVALID_XML_CHARACTER.sub("\ufffd", strip_control_characters(text))
