"""Writes the parts of the docs that come from declarations. A test fails when they are out of date.

python docs/generate.py
"""

import json
import re
from pathlib import Path

import msgspec

from failstop.catalogue import loader
from failstop.catalogue.known_failures import read_known_failures
from failstop.catalogue.specs import build_arm_spec
from failstop.environments import locks
from failstop.model.results import Results
from failstop.model.text import get_package_family

DOCS = Path(__file__).parent
ARMS = loader.load_all_arms()
REPORTS = [arm for arm in ARMS if not arm.is_in_matrix]


def format_table(headings, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (headings, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(headings) + "|", *(f"| {line} |" for line in lines[1:])])


def format_release(arm):
    """Return the release of the case's package, or else of the first pin."""
    versions = locks.get_pinned_versions(arm.declaration.environment)
    name = next((name for name in versions if get_package_family(name) == arm.case.package), None) or list(versions)[1]
    return f"{name} {versions[name]}"


def format_findings(findings, rate):
    return ", ".join(findings) + (" (a race)" if rate < 1 else "")


def list_case_rows():
    for fixed in (arm for arm in REPORTS if arm.name == "fixed"):
        case, broken = fixed.case, fixed.get_sibling(fixed.declaration.cures)
        shows = (
            f"{format_release(broken)}: {format_findings(broken.declaration.shows.findings, broken.declaration.rate)}"
        )
        if broken.declaration.environment != fixed.declaration.environment:
            cure = format_release(fixed)
        else:
            cure = "In the job; **open in this release**" if broken.declaration.unfixed else "In the job"
        claim = f"{case.claim} {case.caveat}".strip()
        yield f"[{fixed.case_id}]({case.source})", case.kind, claim, shows, cure, broken.realism


def list_open_report_rows():
    for arm in (arm for arm in REPORTS if arm.declaration.unfixed):
        shows = format_findings(arm.declaration.shows.findings, arm.declaration.rate)
        yield format_release(arm), shows, arm.case.claim, f"`{build_arm_spec(arm).labels.repeat_command}`"


def list_launcher_failure_rows():
    for failure in read_known_failures(loader.ROOT / "matrix" / "breaches.toml"):
        cells = [arm for arm in ARMS if failure.matches_run(arm.id) and not arm.declaration.moot]
        command = "failstop repro " + " ".join(f"'{arm.id}'" for arm in cells)
        yield format_findings(failure.shows, failure.rate), failure.reason, f"`{command}`"


def list_latest_failure_rows():
    for failure in read_known_failures(DOCS.parent / "known-failures.toml"):
        arms = " ".join(f"'{run.partition('@')[0]}'" for run in failure.runs)
        yield format_findings(failure.shows, failure.rate), failure.reason, f"`failstop repro {arms} --latest`"


TABLES = {
    "cases": format_table(["Case", "Class", "Claim", "Shows the bug", "Cure", "How real"], list_case_rows()),
    "open reports": format_table(
        ["Release", "Shows", "The claim that it violates", "Command"], list_open_report_rows()
    ),
    "launchers": format_table(["Shows", "Why", "Command"], list_launcher_failure_rows()),
    "newest releases": format_table(["Shows", "Why", "Command"], list_latest_failure_rows()),
}


def generate_documents():
    """Yield the path and the expected text of each document."""
    yield DOCS / "results.schema.json", json.dumps(msgspec.json.schema(Results), indent=1) + "\n"
    for path in DOCS.glob("*.md"):
        text = re.sub(
            r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)",
            lambda block: f"{block[1]}\n{TABLES[block[2]]}\n\n{block[3]}",
            path.read_text("utf-8"),
            flags=re.DOTALL,
        )
        yield path, text


if __name__ == "__main__":
    for path, text in generate_documents():
        path.write_text(text, "utf-8")
