"""Reports of stored results, with a job whose output has the metacharacters of each format."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import pytest
from playwright.sync_api import sync_playwright

from support import CHECKOUT

MARKUP = "</script><img src=x onerror=document.title=1> ]]> &amp; ``` | @someone [a](b) $style"
JOB = f"""
import os, signal, sys
os.write(1, b"FAULT\\n" + {MARKUP.encode()!r} + b"\\x1b[31m\\x00\\x08\\xff\\xef\\xbf\\xbf\\n")
os.write(2, b"the start of a long log\\n" + b"filler\\n" * 1000)
def stuck(): signal.pause()
stuck() if sys.argv[1] == "hang" else sys.exit(1)
"""
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    (directory / "job.py").write_text(JOB)
    for mode, extra_options in (("hang", []), ("exit", ["--wrong-error=img", "--repeat=2", "--name=job"])):
        options = ["--fault-line=FAULT", "--within=0.5", *extra_options]
        subprocess.run(
            [sys.executable, "-m", "failstop", "run", *options, "--", sys.executable, "job.py", mode], cwd=directory
        )
    return directory / "failstop-results"


def test_json_conforms_to_the_published_schema(cli, stored, tmp_path):
    completed = cli("report", stored, CHECKOUT / "tests/data/format-1.json", "--json=all.json")
    assert completed.returncode == 0, completed.stdout + completed.stderr
    schema = json.loads((CHECKOUT / "docs/results.schema.json").read_text())
    for path in (tmp_path / "all.json", *stored.rglob("*.json"), CHECKOUT / "tests/data/format-1.json"):
        jsonschema.validate(json.loads(path.read_text()), schema)


def test_output_is_escaped_in_junit_and_markdown(cli, stored, tmp_path):
    cli("report", stored, "--junit=out.xml", "--markdown=out.md")
    root = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert root.get("tests") == "3"
    assert root.get("failures") == "3"
    assert all(MARKUP in failure.text for failure in root.iter("failure"))
    lines = [line for line in (tmp_path / "out.md").read_text().splitlines() if "onerror" in line]
    cause = "`root cause (exit): the main process exited with status 1`"
    assert [line.split("````")[::2] for line in lines] == [[f"- `job[{number}]`: {cause}; ", ""] for number in (1, 2)]


@pytest.mark.parametrize(
    "corrupt_content", [b"", b'{"format": 1, "runs": [{"id"', b'{"format": 2, "runs": []}', b"\xff\xfe", b"[]"]
)
def test_a_corrupt_file_is_named_and_the_others_are_reported(cli, stored, tmp_path, corrupt_content):
    (tmp_path / "damaged.json").write_bytes(corrupt_content)
    completed = cli("report", "damaged.json", stored, "--json=all.json", "--html=out.html")
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert completed.stderr.startswith("failstop: damaged.json cannot be read"), completed.stderr
    assert len(json.loads((tmp_path / "all.json").read_text())["runs"]) == 3
    assert "damaged.json" in (tmp_path / "out.html").read_text()


def test_a_session_that_was_killed_still_has_its_runs_and_none_counts_twice(cli, stored, tmp_path):
    shutil.copytree(stored, tmp_path / "killed", ignore=shutil.ignore_patterns("results.json"))
    assert cli("report", "killed").stdout == cli("report", "killed", stored).stdout == cli("report", stored).stdout


def test_a_report_does_not_overwrite_its_results(cli, stored):
    path = next(stored.glob("*/results.json"))
    completed = cli("report", path, "--html", path)
    assert completed.returncode == 2, completed.stdout + completed.stderr


@pytest.mark.skipif(not BROWSER, reason="needs chromium or google-chrome")
@pytest.mark.parametrize(("scheme", "width"), [("light", 1300), ("dark", 1300), ("light", 380)])
def test_the_page_in_a_browser(cli, stored, tmp_path, scheme, width):
    cli("report", stored, "--html=out.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}, offline=True)
        browser_messages, requests = [], []
        page.on("pageerror", lambda error: browser_messages.append(error))
        page.on("console", lambda message: browser_messages.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "out.html").as_uri())
        page.fill("#filter", "hang")
        page.click("#grids button")
        dialog_text = page.inner_text("dialog")
        assert MARKUP in dialog_text
        assert "the start of a long log" in dialog_text
        assert "stuck (" in dialog_text or "stacks:" in dialog_text
        assert [page.locator(f"svg .{part}").count() for part in ("alive", "fault", "deadline", "memory")] == [1] * 4
        assert page.title() == "failstop"
        assert page.locator("img").count() == 0
        assert browser_messages == []
        assert len(requests) == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (background == "rgb(255, 255, 255)") == (scheme == "light")
