"""Plans the nightly run."""

from copy import replace
from pathlib import Path

from failstop.catalogue.selection import CaseSelection
from failstop.catalogue.shards import GPU_SHARD, get_shard, group_by_shard
from failstop.model.candidates import Candidate, ReleaseChannel
from failstop.model.spec import RunSpec


def build_shards(private_directories: tuple[Path, ...], gpu: bool) -> dict[str, list[RunSpec]]:
    """Run every arm once on its pins, and once on each release channel for which its case has a contract."""
    selection = CaseSelection(all_reports=True, matrix=True, private_directories=private_directories)
    specs = selection.select_specs()
    for channel in ReleaseChannel:
        specs += replace(selection, candidate=Candidate(channel=channel)).select_specs()
    shards = group_by_shard(spec for spec in specs if get_shard(spec) != GPU_SHARD)
    if gpu:
        shards[GPU_SHARD] = replace(selection, shard=GPU_SHARD).select_specs()
    return shards
