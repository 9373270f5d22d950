"""Orders runs so that their waits overlap."""

import signal
import zlib
from collections.abc import Iterable, Sequence

from failstop.model.contracts import Finding
from failstop.model.spec import RunSpec


def group_by_fork_server(specs: Sequence[RunSpec]) -> list[list[RunSpec]]:
    """Return one batch for each fork server and for each cold run, in the order of `specs`."""
    batches: dict[str | int, list[RunSpec]] = {}
    for index, spec in enumerate(specs):
        batches.setdefault(spec.fork_server_key or index, []).append(spec)
    return list(batches.values())


def order_specs(specs: Sequence[RunSpec], worker_count: int = 1) -> list[RunSpec]:
    """Split into `worker_count` equal slices, each slice has a similar total wait, with its longest batch first."""
    slices: list[list[RunSpec]] = [[] for _ in range(worker_count)]
    waits_s = [0.0] * worker_count
    for batch in sorted(group_by_fork_server(specs), key=_estimate_total_wait, reverse=True):
        open_indexes = (i for i in range(worker_count) if len(slices[i]) < (len(specs) + i) // worker_count)
        index = min(open_indexes, key=waits_s.__getitem__)
        # In declaration order, all launchers would reach their hangs at once and leave the machine idle.
        slices[index] += sorted(batch, key=lambda spec: (-(spec.estimated_wait_s or 0), zlib.crc32(spec.id.encode())))
        waits_s[index] += _estimate_total_wait(batch)
    return [spec for worker_slice in slices for spec in worker_slice]


def _estimate_total_wait(specs: Iterable[RunSpec]) -> float:
    return sum(spec.max_attempts * _estimate_wait(spec) for spec in specs if not spec.skip_reason)


def _estimate_wait(spec: RunSpec) -> float:
    if spec.estimated_wait_s is not None:
        return spec.estimated_wait_s
    if Finding.HANG in spec.expected_findings:
        wait_s = spec.contract.within
    elif any(injection.signal == signal.SIGSTOP for injection in spec.injections):
        wait_s = spec.contract.within / 2
    else:
        wait_s = spec.contract.within / 4
    return wait_s + spec.timeouts.settle_s if Finding.ORPHANS in spec.expected_findings else wait_s
