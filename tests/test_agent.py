"""`failstop agent` is transparent, and its channel admits only the agents of its run."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from failstop.model.events import BlameReported, KillCalled
from failstop.model.faults import Trigger
from failstop.model.record import REMOTE_PID_STRIDE, Process, Record
from failstop.supervisor.cluster import scratch
from failstop.supervisor.cluster.channel import create_client_context
from failstop.supervisor.cluster.endpoint import ADDRESS_VARIABLE, HOST_VARIABLE, KEY_VARIABLE, Endpoint
from failstop.supervisor.cluster.merge import merge_tasks
from failstop.supervisor.cluster.messages import Hello, Update
from failstop.supervisor.cluster.remote_task import RemoteTask
from failstop.supervisor.protocol import LENGTH_PREFIX, encode_message
from slurm_cluster import AGENT
from support import ReadyPipe, create_tag, find_pids_by_tag, wait_until

HELLO = Hello(host="remote", step="", task_count=0, is_in_step_cgroup=False)
PRINT_STATE = "echo $$; env | sort; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"
WAITING_JOB = """
import json, os, sys, time
with open("ready", "w") as pipe:
    pipe.write(json.dumps({name: os.environ[name] for name in sys.argv[1:]}))
while not os.path.exists("finish"):
    time.sleep(0.01)
"""


class OpenRun:
    """A run whose job only waits. The test then acts as the launcher on another machine, and starts the agents."""

    def __init__(self, directory, *options):
        self._directory = directory
        ready, self._finish = ReadyPipe(directory / "ready"), directory / "finish"
        command = [sys.executable, "-m", "failstop", "run", "--json=run.json", *options, "--"]
        command += [sys.executable, "-c", WAITING_JOB, ADDRESS_VARIABLE, KEY_VARIABLE, HOST_VARIABLE]
        self.process = subprocess.Popen(command, cwd=directory, env=os.environ | {HOST_VARIABLE: "127.0.0.1"})
        self.env = json.loads(ready.wait())
        self.endpoint = Endpoint.from_env(self.env)

    def start_agent(self, *command, env=None, **options):
        env = os.environ | self.env | (env or {})
        return subprocess.Popen([*AGENT, *command], cwd=self._directory, env=env, text=True, **options)

    def connect(self, key=None):
        connection = socket.create_connection(("127.0.0.1", self.endpoint.port), timeout=60)
        return create_client_context(key or self.endpoint.key).wrap_socket(connection)

    def finish(self):
        self._finish.touch()
        self.process.wait(120)
        return json.loads((self._directory / "run.json").read_text())["runs"][0]


@pytest.fixture
def open_run(tmp_path):
    run = OpenRun(tmp_path, "--settle=0.5")
    yield run
    run.process.kill()
    run.process.wait()


def test_outside_a_run_it_becomes_its_command():
    options = {"env": {"PATH": os.environ["PATH"], "LANG": "C"}, "stdout": subprocess.PIPE, "text": True}
    expected = subprocess.run(["sh", "-c", PRINT_STATE], **options).stdout
    with subprocess.Popen([*AGENT, "sh", "-c", PRINT_STATE], **options) as agent:
        pid, _, state = agent.stdout.read().partition("\n")
    assert (int(pid), state) == (agent.pid, expected.partition("\n")[2])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "failstop agent -- "),
        (["true"], 2, "failstop agent -- "),
        (["--", "no-such"], 127, "cannot run 'no-such'"),
    ],
)
def test_a_bad_command_line_is_explained(cli, arguments, status, message):
    completed = cli("agent", *arguments)
    assert (completed.returncode, message in completed.stderr) == (status, True)


def test_below_the_supervisor_itself_it_becomes_its_command(run_job):
    run = run_job("--inject=kill:line=ready", "--", *AGENT, "sh", "-c", "echo ready; exec sleep 600")
    assert run["verdict"] == "held"
    assert (run["record"]["agents"], len(run["record"]["processes"])) == ([], 1)


def test_a_local_job_gets_no_open_port(run_job, script):
    job = script(f"""
        import socket
        port = int(os.environ["{ADDRESS_VARIABLE}"].split("/")[1])
        print(os.environ["{KEY_VARIABLE}"], "refused" if socket.socket().connect_ex(("127.0.0.1", port)) else "open")
    """)
    assert run_job("--", *job)["record"]["streams"][0]["tail"] == "[redacted] refused\n"


def test_streams_descriptors_and_status_pass_unchanged(open_run):
    reader, writer = os.pipe()
    job = f"cat; echo error >&2; echo extra > /dev/fd/{writer}; exec grep SigBlk /proc/self/status"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    agent = open_run.start_agent("sh", "-c", job, pass_fds=[writer], **pipes)
    assert agent.communicate("input\n") == ("input\nSigBlk:\t0000000000000000\n", "error\n")
    assert os.read(reader, 99) == b"extra\n"
    statuses = {"exit 7": 7, "kill -SEGV $$": -signal.SIGSEGV, "kill -KILL $$": -signal.SIGKILL}
    agents = {job: open_run.start_agent("sh", "-c", job) for job in statuses}
    assert {job: agent.wait() for job, agent in agents.items()} == statuses
    assert len(open_run.finish()["record"]["agents"]) == 4


@pytest.mark.parametrize("setup", ["", "os.setpgid(0, 0)"], ids=["in the group", "in its own group"])
def test_a_signal_reaches_the_command_once(open_run, script, setup):
    """Real-time signals are queued, so a duplicate would show."""
    job = script(f"""
        {setup}
        numbers = [signal.SIGRTMIN, signal.SIGRTMIN + 1, signal.SIGRTMIN + 2]
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        print("ready", flush=True)
        while (number := signal.sigwait(numbers)) != numbers[-1]:
            print(number - signal.SIGRTMIN, flush=True)
    """)
    agent = open_run.start_agent(*job, stdout=subprocess.PIPE, start_new_session=True)
    assert agent.stdout.readline() == "ready\n"
    os.kill(agent.pid, signal.SIGRTMIN)
    assert agent.stdout.readline() == "0\n"
    os.killpg(agent.pid, signal.SIGRTMIN + 1)
    assert agent.stdout.readline() == "1\n"
    os.kill(agent.pid, signal.SIGRTMIN + 2)
    assert agent.communicate() == ("", None)


def test_the_task_ends_with_its_command_and_orphans_are_still_found(open_run):
    tag = create_tag()
    orphan = f"setsid {sys.executable} -c 'import time; time.sleep(600)' {tag} > /dev/null &"
    assert open_run.start_agent("sh", "-c", orphan, stdout=subprocess.PIPE).communicate() == ("", None)
    assert open_run.finish()["findings"] == ["orphans"]
    assert wait_until(lambda: not find_pids_by_tag(tag), 10)


def test_sigkill_to_the_tasks_group_is_observed(open_run):
    agent = open_run.start_agent("sh", "-c", "echo $PPID; exec sleep 600", stdout=subprocess.PIPE, process_group=0)
    monitor_pid = int(agent.stdout.readline())
    assert wait_until(lambda: os.getpgid(monitor_pid) != agent.pid, 60)  # it leaves after the command has started
    os.killpg(agent.pid, signal.SIGKILL)
    assert agent.communicate() == ("", None)
    run = open_run.finish()
    assert (run["findings"], run["root_cause"]["kind"]) == (["false-success"], "signal")


@pytest.mark.parametrize("victim", ["monitor", "task process"])
def test_a_lost_agent_gives_no_verdict_and_leaves_nothing(open_run, victim):
    agent = open_run.start_agent("sh", "-c", "echo $PPID; exec sleep 600", stdout=subprocess.PIPE)
    monitor_pid = int(agent.stdout.readline())
    os.kill(monitor_pid if victim == "monitor" else agent.pid, signal.SIGKILL)
    assert agent.communicate() == ("", None)
    run = open_run.finish()
    assert (run["outcome"], "was lost" in run["summary"]) == ("error", True)


def test_a_secret_that_only_the_agent_has_is_not_stored(open_run, script):
    job = script("raise ValueError(os.environ['REMOTE_TOKEN'])")
    assert open_run.start_agent(*job, env={"REMOTE_TOKEN": "s3cr3t-value"}).wait() == 1
    run = open_run.finish()
    assert run["root_cause"]["exception"] == "ValueError: [redacted]"
    assert "s3cr3t-value" not in json.dumps(run)


def test_a_peer_without_the_key_is_ignored(open_run):
    with pytest.raises(ssl.SSLError):
        open_run.connect(key=bytes(32))
    with socket.create_connection(("127.0.0.1", open_run.endpoint.port)) as plain:
        plain.sendall(encode_message(HELLO))
    with socket.create_connection(("127.0.0.1", open_run.endpoint.port)):  # it stays silent
        run = open_run.finish()
    assert (run["outcome"], run["record"]["agents"]) == ("held", [])


@pytest.mark.parametrize(
    "data",
    [
        LENGTH_PREFIX.pack(17) + b'{"type": "Other"}',
        LENGTH_PREFIX.pack(1 << 40),
        encode_message(Update(sent_s=0, starved_s=0, resident_mib=0)),
    ],
    ids=["unknown type", "too long", "before hello"],
)
def test_a_message_outside_the_protocol_gives_no_verdict(open_run, data):
    with open_run.connect() as connection:
        connection.sendall(data)
        assert connection.recv(1) == b""
    assert "an agent broke the protocol" in open_run.finish()["summary"]


def test_only_the_scratch_directories_of_dead_agents_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    dead, alive = scratch.create_scratch_directory(), scratch.create_scratch_directory()
    for directory in (dead, alive):
        os.mkfifo(f"{directory}/marks")
        os.utime(directory, (0, 0))
    with open(f"{alive}/marks", "r+b", buffering=0):
        new = scratch.create_scratch_directory()
    assert set(map(str, tmp_path.iterdir())) == {alive, new}


@given(st.floats(-1e6, 1e6), st.lists(st.floats(0, 5), min_size=1, max_size=20))
def test_a_remote_time_is_late_by_the_lowest_latency_whatever_the_clocks_offset(offset_s, latencies):
    task, process = RemoteTask(0, HELLO, parent_pid=1, now=0), Process(pid=5, started_s=-offset_s)
    for index, latency_s in enumerate(latencies):
        update = Update(sent_s=5 * index - offset_s, starved_s=0, resident_mib=0, processes=[(0, process)])
        task.apply_update(update, now=5 * index + latency_s)
    assert -1e-6 <= task.list_processes()[0].started_s - min(latencies) <= 0.011


def test_the_clock_stops_for_a_starved_or_silent_agent():
    task = RemoteTask(0, HELLO, parent_pid=1, now=0)
    task.apply_update(Update(sent_s=0, starved_s=0.25, resident_mib=0), now=0)
    booked = [task.take_starved_seconds(0.1, now) for now in (0.1, 0.2, 0.3, 0.4, 2.0)]
    assert booked == pytest.approx([0.1, 0.1, 0.05, 0, 0.1])


def test_equal_pids_on_two_hosts_stay_distinct():
    record = Record.from_abort(Trigger.EXIT, "")
    record.events = [BlameReported(at_s=0, pid=pid, launcher="torchrun", source="", line="") for pid in (5, 7)]
    tasks = [RemoteTask(index, HELLO, parent_pid=1, now=0) for index in range(2)]
    for task, child_pid in zip(tasks, (6, 7), strict=True):
        processes = [(0, Process(pid=5, started_s=0)), (1, Process(pid=child_pid, parent=5, started_s=0))]
        events = [KillCalled(at_s=1, pid=5, target=-child_pid, signal=9)]
        task.apply_update(Update(sent_s=0, starved_s=0, resident_mib=0, processes=processes, events=events), now=0)
    merge_tasks(record, tasks)
    first, second = REMOTE_PID_STRIDE, 2 * REMOTE_PID_STRIDE
    expected = [(first + 5, 1), (first + 6, first + 5), (second + 5, 1), (second + 7, second + 5)]
    assert [(process.pid, process.parent) for process in record.processes] == expected
    assert [event.pid for event in record.list_events(BlameReported)] == [None, second + 7]
    assert [event.target for event in record.list_events(KillCalled)] == [-first - 6, -second - 7]
