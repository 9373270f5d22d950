"""failstop doctor, clean, lock and new"""

import argparse
import shlex
from pathlib import Path

from failstop.catalogue import loader, scaffold
from failstop.environments import cache
from failstop.model.errors import ExitStatus
from failstop.workflows.maintenance import diagnose_machine, regenerate_locks


def print_diagnosis() -> ExitStatus:
    diagnosis = diagnose_machine()
    for capability in diagnosis.capabilities:
        print(f"{'no ' if capability.unavailable_reason else 'yes'}  {capability.need:<10}  for {capability.purpose}")
        if capability.unavailable_reason:
            print(f"{'':17}{capability.unavailable_reason}\n{'':17}To get it, {capability.remedy}.")
    print(f"\nThis machine can run {diagnosis.arm_count - len(diagnosis.skipped_ids)} of {diagnosis.arm_count} arms.")
    if diagnosis.skipped_ids:
        print(f"It skips {', '.join(diagnosis.skipped_ids)}.")
    print(f"The cache is {diagnosis.cache_directory}, where {diagnosis.disk_free_mib / 1024:.1f} GiB is free.")
    print(
        f"Environments still to build: {diagnosis.unbuilt_count}, in up to {diagnosis.disk_needed_mib / 1024:.1f} GiB."
    )
    if diagnosis.disk_needed_mib > diagnosis.disk_free_mib:
        print("That does not fit. Set FAILSTOP_CACHE to a larger disk, or run one report at a time.")
    return ExitStatus.GOOD


def clean_cache() -> ExitStatus:
    print(f"Freed {cache.remove_cache() / 2**30:.1f} GiB in {cache.get_root().parent}.")
    return ExitStatus.GOOD


def create_case(options: argparse.Namespace) -> ExitStatus:
    parent = next(iter(loader.get_private_directories(options.cases)), Path("cases").resolve())
    directory, command = scaffold.create_case(options.name, parent), ["failstop", "repro", options.name]
    if parent != loader.ROOT:
        command.append(f"--cases={parent}")
    print(f"Wrote {directory}/case.py and job.py. Run the case, and then edit it:\n    {shlex.join(command)}")
    return ExitStatus.GOOD


def write_locks(options: argparse.Namespace) -> ExitStatus:
    for path in regenerate_locks(loader.select_arms(options.names, loader.get_private_directories(options.cases))):
        print(f"Wrote {path}")
    return ExitStatus.GOOD
