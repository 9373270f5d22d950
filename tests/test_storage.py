"""Stored and printed results: redaction of secrets, protection of files, and escaping of text."""

import json
import os
import re
import struct
import subprocess
import sys
import zipfile

import pytest

from failstop.reports.evidence import explain_result

SECRET = re.compile(r"S3CRET\w*")
# The root file system of the command is untouched. `small` is a file system of two pages, which is then filled.
FULL_DISK = """
    mount -t tmpfs -o size=8k tmpfs small; echo old > small/old.json; cat /dev/zero > small/filler 2> /dev/null
    "$@"; status=$?; cat small/old.json; exit $status
"""


def read_all_files(directory):
    return "".join(path.read_text(errors="replace") for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("variables", "arguments"),
    [
        ({"MY_TOKEN": "S3CRET1"}, ["--proof=ok S3CRET1", "--", "echo", "ok S3CRET1"]),
        ({"MY_TOKEN": "S3CRET(1"}, [r"--proof=S3CRET\(1", "--", "echo", "S3CRET(1"]),
        ({}, ["--", "env", "HF_TOKEN=S3CRET2", "env"]),
        ({}, ["--", "echo", "--api-key=S3CRET3", "--password", "S3CRET4", "wandb.api_key=S3CRET5"]),
        ({}, ["--", "echo", "postgres://me:S3CRET6@db.invalid/x", "https://db.invalid/?a=1&token=S3CRET7"]),
        ({}, ["--", "sh", "-c", "export AWS_SECRET='S3CRET8 x'; echo -H 'Authorization: Bearer S3CRET9' $AWS_SECRET"]),
        ({"AUTHORIZATION": "Bearer S3CRET10"}, ["--", "sh", "-c", "echo ${AUTHORIZATION#* }"]),
        ({"DB_CONNECTION_STRING": "Server=S3CRET11;Pwd=S3CRET12"}, ["--", "sh", "-c", "env; echo S3CRET12"]),
        ({"SLACK_WEBHOOK_URL": "https://hooks.invalid/S3CRET13"}, ["--", "env"]),
        ({"INDEX": "https://me:S3CRET%2F14@index.invalid"}, ["--", "echo", "S3CRET/14"]),
        ({}, ["--", "printf", "https://me:%sCRET15@a.invalid", "S3"]),
        ({}, ["--", "sh", "-c", f'X=$(printf %sCRET16 S3); echo $X; A_TOKEN=$X {sys.executable} -c ""; false']),
    ],
)
def test_no_secret_is_stored_or_shown(cli, tmp_path, variables, arguments):
    completed = cli("run", "--json=out.json", *arguments, env=os.environ | variables)
    report = cli("report", "failstop-results", "--html=out.html", "--junit=out.xml", "--markdown=out.md")
    assert completed.returncode in (0, 1), completed.stdout + completed.stderr
    assert report.returncode == 0, report.stdout + report.stderr
    assert SECRET.findall(completed.stdout + completed.stderr + read_all_files(tmp_path)) == []


def test_redaction_changes_no_verdict_and_no_ordinary_option(failstop):
    options = ["--max-tokens=100000", "--eos-token=<|end|>", "--label-key=target", "--tokenizer", "gpt2-large"]
    options.append("max(losses, key=lambda loss: -loss)")
    result = failstop.check(["echo", "hunter22", *options], proof="hunter22", env={"PASSWORD": "hunter22"})
    assert all(option in result.repeat for option in options)


@pytest.mark.parametrize(
    "arguments",
    [
        ["report", "results", "--html={stored}"],
        ["report", "results", "--since=copy.json", "--html=copy.json"],
        ["report", "copy.json", "--json=link.json"],
        ["report", "results", "--html=new", "--junit=new"],
        ["run", "--known=known.toml", "--json=known.toml", "--", "true"],
        ["run", "--json=copy.json", "--", "cat", "copy.json"],
    ],
)
def test_an_input_is_never_overwritten(cli, tmp_path, arguments):
    cli("run", "--results=results", "--json=copy.json", "--", "true")
    (tmp_path / "link.json").hardlink_to(tmp_path / "copy.json")
    (tmp_path / "known.toml").touch()
    stored, before = next(tmp_path.rglob("results.json")), read_all_files(tmp_path)
    completed = cli(*(argument.format(stored=stored) for argument in arguments))
    assert completed.returncode == 2, completed.stdout + completed.stderr
    assert read_all_files(tmp_path) == before


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(
    ("results", "copy", "status"), [("small/results", "out.json", 0), ("results", "small/old.json", 3)]
)
def test_a_full_disk_still_gives_the_verdict_and_keeps_the_old_file(cli, tmp_path, results, copy, status):
    (tmp_path / "small").mkdir()
    prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", FULL_DISK, "sh"]
    completed = cli("run", f"--results={results}", f"--json={copy}", "--proof=a", "--", "echo", "a", prefix=prefix)
    assert completed.returncode == status, completed.stdout + completed.stderr
    assert "verdict:  held" in completed.stdout, completed.stdout
    assert completed.stdout.endswith("old\n"), completed.stdout
    assert "could not be written: No space left on device" in completed.stderr
    assert json.loads(next(tmp_path.glob("out.json" if status == 0 else "results/*/results.json")).read_text())["runs"]


def write_archive(path, content_blocks, flags=0, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("results.json", "w") as member:
        member.writelines(content_blocks)
    data = bytearray(path.read_bytes())
    struct.pack_into("HH", data, data.rindex(b"PK\1\2") + 8, flags, method)
    path.write_bytes(data)


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(4 << 30)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: write_archive(path, [b"{}"], flags=1), "encrypted"),
        (lambda path: write_archive(path, [b"{}"], method=9), "method 9"),
        (lambda path: write_archive(path, [b" " * 10**6] * 600), "200 times"),
        (lambda path: path.write_bytes(b'{"other": ' + b"[" * 200_000), "nested too deeply"),
        (write_sparse_file, "does not fit in memory"),
    ],
    ids=["encrypted", "Deflate64", "bomb", "nested", "huge"],
)
def test_a_file_past_a_limit_is_named_and_the_others_are_reported(cli, tmp_path, write, cause):
    cli("run", "--json=good.json", "--", "true")
    write(tmp_path / "bad")
    completed = cli("report", "bad", "good.json", prefix=["prlimit", f"--as={10**9}", "--cpu=5"])
    assert completed.returncode == 3, completed.stdout + completed.stderr
    assert completed.stdout.startswith("1 runs"), completed.stdout
    assert len(completed.stderr.splitlines()) == 1
    assert re.match(f"failstop: bad cannot be read as results: .*{cause}", completed.stderr)


def test_a_working_directory_that_is_not_utf_8_works(cli, tmp_path):
    (directory := tmp_path / "caf\udce9").mkdir()
    completed = cli("run", "--", "true", cwd=directory)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    completed = cli("report", "failstop-results", "--check", "--html=out.html", cwd=directory)
    assert completed.returncode == 0, completed.stdout + completed.stderr


@pytest.mark.parametrize(("limit", "status", "message"), [(1024, 3, "`ulimit -Hn` is 1024"), (1344, 0, "")])
def test_too_low_a_limit_on_open_files_is_named(cli, limit, status, message):
    completed = cli("run", "--ranks=256", "--", "true", prefix=["prlimit", f"--nofile={limit}"])
    assert completed.returncode == status, completed.stdout + completed.stderr
    assert message in completed.stderr, completed.stderr


def test_an_argument_is_escaped_and_is_repeated_exactly(cli, script, tmp_path):
    arguments = ["a\n::error::b", "\x1b[2J\r", "caf\udce9", "it's \\ $HOME"]
    job = script("open('arguments', 'a').write(ascii(sys.argv[1:]) + '\\n'); signal.pause()")
    completed = cli("run", "--timeout=1", "--", *job, *arguments)
    assert not re.search(r"^\s*::", completed.stdout, re.MULTILINE)
    repeat = completed.stdout.rpartition("repeat:")[2].replace("failstop", f"{sys.executable} -m failstop", 1)
    subprocess.run(["bash", "-c", repeat], cwd=tmp_path, capture_output=True)
    assert (tmp_path / "arguments").read_text().splitlines() == [ascii(arguments)] * 2


@pytest.mark.needs("namespaces")
def test_a_name_in_dev_shm_is_escaped(failstop):
    path = f"/dev/shm/failstop-test-{os.getpid()}\n::error::b"
    text = explain_result(failstop.run(["sh", "-c", 'touch "$NAME"'], env={"NAME": path}))
    os.unlink(path)
    assert "::error::b" in text
    assert re.search(r"^\s*::", text, re.MULTILINE) is None
