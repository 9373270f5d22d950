"""The reason that is given for an injection whose rank or worker never existed."""

import shlex

import pytest

from failstop.analysis.delivery import get_undelivered_reason
from failstop.model.events import ProbeLoaded
from failstop.model.faults import Trigger
from failstop.model.injection import parse_injection
from failstop.model.record import Memory, Process, Record, StopReason


def build_record(spec, ranks, worker_count):
    """Return the record of a job whose first rank has `worker_count` workers."""
    processes = [Process(pid=1000 + rank, rank=rank, started_s=0) for rank in ranks]
    processes += [
        Process(pid=2000 + worker, parent=processes[0].pid, worker=worker, started_s=0)
        for worker in range(worker_count)
    ]
    return Record(
        trigger=Trigger.MARK,
        ending=StopReason.EXITED,
        injections=(parse_injection(spec),),
        events=[ProbeLoaded(at_s=0, pid=processes[0].pid)],
        processes=processes,
        memory=Memory(),
    )


@pytest.mark.parametrize(
    ("target", "ranks", "worker_count", "expected_reason"),
    [
        ("rank=1", [0], 0, "there is no rank 1; the only rank is 0"),
        ("rank=256", range(256), 0, "there is no rank 256; the ranks are 0-255"),
        ("rank=3", [0, 1, 2, 4, 6, 7], 0, "there is no rank 3; the ranks are 0-2, 4, 6 and 7"),
        ("worker=2", [0, 1], 2, "there is no worker 2; the workers are 0 and 1"),
        ("rank=0,worker=4", [0, 1], 4, "rank 0 has no worker 4; the workers are 0-3"),
        ("rank=1,worker=0", [0, 1], 2, "rank 1 has no worker 0; no workers were seen"),
        ("rank=2,worker=0", [0, 1], 2, "there is no rank 2; the ranks are 0 and 1"),
        ("rank=0,worker=1", [0, 1], 2, "no line matched /ready/"),
    ],
)
def test_the_reason_lists_the_targets_that_existed(target, ranks, worker_count, expected_reason):
    assert get_undelivered_reason(build_record(f"kill:{target},line=ready", ranks, worker_count)) == expected_reason


def test_a_missing_rank_is_reported_instead_of_the_counts_of_other_ranks(failstop, script):
    rank_command = shlex.join(script("def work(): pass\nwork(); work()"))
    launcher = ["sh", "-c", f"for rank in 0 1; do RANK=$rank {rank_command}; done"]
    result = failstop.run(launcher, inject="kill:rank=5,call=work,nth=3")
    assert result.outcome == "error"
    assert "there is no rank 5; the ranks are 0 and 1" in result.summary
    assert "reached" not in result.summary
