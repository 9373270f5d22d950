"""Typed data and no I/O. The names exported here are the ones that a case declares itself with."""

lazy from failstop.model.cases import Arm, Case, Environment, Job, Kind, NativeLibraries, NoContract, Realism
lazy from failstop.model.contracts import (
    CheckpointLost,
    Completes,
    Fails,
    FalseSuccess,
    Finding,
    Hang,
    MemoryGrowth,
    Orphans,
    Recovers,
    ResumeDiverged,
    ResumeFailed,
    Resumes,
    ShmLeak,
    Symptom,
    WrongError,
    WrongStatus,
)
lazy from failstop.model.launchers import Launcher
lazy from failstop.model.needs import Need

__all__ = [
    "Arm",
    "Case",
    "CheckpointLost",
    "Completes",
    "Environment",
    "Fails",
    "FalseSuccess",
    "Finding",
    "Hang",
    "Job",
    "Kind",
    "Launcher",
    "MemoryGrowth",
    "NativeLibraries",
    "Need",
    "NoContract",
    "Orphans",
    "Realism",
    "Recovers",
    "ResumeDiverged",
    "ResumeFailed",
    "Resumes",
    "ShmLeak",
    "Symptom",
    "WrongError",
    "WrongStatus",
]
