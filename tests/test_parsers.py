"""The parsers of output, of injections and of /proc."""

import itertools
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from failstop.model.errors import UsageError
from failstop.model.injection import InjectionPoint, parse_injection
from failstop.model.redaction import Redactor
from failstop.supervisor.linux.cgroup import Cgroup, parse_cgroup
from failstop.supervisor.linux.procfs import parse_stat
from failstop.supervisor.output.line_buffer import MAX_LINE_LENGTH
from failstop.supervisor.output.log_writer import LogWriter
from failstop.supervisor.output.scanner import Scanner


def split_into_chunks(data, offsets):
    boundaries = [0, *sorted(offset % (len(data) + 1) for offset in offsets), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(boundaries)]


def find_matching_patterns(patterns, chunks):
    scanner = Scanner(patterns)
    return {pattern for chunk in chunks for pattern in scanner.feed(chunk)} | set(scanner.feed(b"", final=True))


SPLIT_OFFSETS = st.lists(st.integers(0, 1000), max_size=8)
PATTERNS = ["^ab", "ab$", "aéb", r"a\sb", r"\Aba\Z", r"b(?!\s)", r"(?<!\s)a", "a[^b]+b", r"a\s*+$"]


@given(st.text("ab é\n\r", max_size=30), SPLIT_OFFSETS)
def test_the_scanner_agrees_with_a_search_of_each_line_however_the_output_is_split(text, offsets):
    expected = {pattern for pattern in PATTERNS for line in text.splitlines() if re.search(pattern, line)}
    assert find_matching_patterns(PATTERNS, split_into_chunks(text.encode(), offsets)) == expected


@given(st.integers(-20, 20))
def test_a_match_across_the_split_of_an_overlong_line_is_found(shift):
    data = b"x" * (MAX_LINE_LENGTH + shift) + b"disk on fire" + b"x" * MAX_LINE_LENGTH
    assert find_matching_patterns(["disk on fire"], split_into_chunks(data, [MAX_LINE_LENGTH + 1]))


TRACEBACKS = {
    "plain": '  File "a.py", line 1, in f\n    check("boom")\nKeyError: real',
    "rank prefix": '[rank1]:   File "a.py", line 1, in f\n[rank1]:     check("boom")\n[rank1]: KeyError: real',
    "tee": '[default0]:  File "a.py", line 1, in f\n[default0]:    check("boom")\n[default0]:KeyError: real',
    "interleaved": '  File "a.py", line 1, in f\nstep 3\n    check("boom")\nKeyError: real',
    "torn": '  File "a.py", line 1, in f\n    step 3\nraise ValueError("boom")\nKeyError: real',
    "long statement": '  File "a.py", line 1, in f\n    check(\n        "boom"\n    )\nKeyError: real',
    "torchrun's summary": '    File "a.py", line 1, in f\n      check("boom")\n  KeyError: real',
    "exception group": '    |   File "a.py", line 1, in f\n    |     check("boom")\n    | KeyError: real',
    "warning": 'a.py:1: UserWarning: real\n  check("boom")',
    "rich": '│ ❱ 12 │ check("boom") │\nKeyError: real',
}


@pytest.mark.parametrize("text", TRACEBACKS.values(), ids=TRACEBACKS)
@given(offsets=SPLIT_OFFSETS)
def test_echoed_source_is_skipped_and_the_error_is_not(text, offsets):
    assert find_matching_patterns(["boom", "real"], split_into_chunks(text.encode(), offsets)) == {"real"}


def write_log(chunks, max_bytes, secrets):
    with tempfile.TemporaryDirectory() as directory:
        log = LogWriter(
            Path(directory, "log"),
            max_bytes,
            Redactor({f"TOKEN_{index}": secret for index, secret in enumerate(secrets)}),
        )
        for chunk in chunks:
            log.write(chunk)
        log.close()
        return Path(directory, "log").read_bytes()


@given(st.lists(st.sampled_from([b"sesame", b"ses", b"x", b"\n"])).map(b"".join), SPLIT_OFFSETS)
def test_a_secret_is_removed_however_the_output_is_split(data, offsets):
    assert write_log(split_into_chunks(data, offsets), 10**6, ["sesame"]) == data.replace(b"sesame", b"[redacted]")


@given(st.binary(max_size=60), SPLIT_OFFSETS)
def test_a_log_keeps_its_start_and_its_end(data, offsets):
    truncated = data[:10] + f"\n[failstop left out {len(data) - 20} bytes]\n".encode() + data[-10:]
    assert write_log(split_into_chunks(data, offsets), 20, []) == (data if len(data) <= 20 else truncated)


@given(st.text("kilrankstep=:,01 .-(\\joinafter\n", max_size=25), st.sampled_from(["", "kill:", "kill:line="]))
@example("ki\nll", "")
@example("step=1\n2", "kill:")
@example("(\n", "kill:line=")
def test_an_injection_is_parsed_or_rejected_with_a_one_line_message(text, prefix):
    try:
        injection = parse_injection(prefix + text)
    except UsageError as error:
        message = str(error)
    else:
        assert injection.condition.count >= 1
        return
    assert len(message.splitlines()) == 1, message


@given(st.permutations(["rank=2", "line=step \\d{1,3}, loss", "launcher"]), st.sampled_from([",", ", "]))
def test_settings_come_in_any_order_and_a_pattern_may_contain_commas(settings, comma):
    injection = parse_injection("SIGTERM:" + comma.join(settings))
    assert injection.signal == 15
    assert injection.rank == 2
    assert injection.launcher
    assert injection.point is InjectionPoint.LINE
    assert injection.condition.line_pattern == "step \\d{1,3}, loss"


@given(st.binary(max_size=15))
def test_any_process_name_leaves_the_other_fields_intact(name):
    stat = parse_stat(b"7 (" + name + b") S " + b" ".join(b"%d" % number for number in range(4, 53)) + b"\n")
    assert (stat.name, stat.state, stat.parent, stat.start_ticks, stat.wait_status) == (name, "S", 4, 22, 52)


V2_MOUNT = r"30 25 0:26 / /sys/fs/cgroup\040x rw shared:4 - cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("membership", "mounts", "expected"),
    [
        ("0::/user.slice/a", V2_MOUNT, Cgroup(Path("/sys/fs/cgroup x/user.slice/a"), unified=True)),
        (
            "4:cpu,memory:/docker/1/a\n0::/",
            f"{V2_MOUNT}\n31 25 0:27 /docker/1 /cg/memory rw - cgroup cgroup rw,cpu,memory",
            Cgroup(Path("/cg/memory/a"), unified=False),
        ),
    ],
)
def test_the_current_cgroup_is_found(membership, mounts, expected):
    assert parse_cgroup(membership, mounts) == expected
