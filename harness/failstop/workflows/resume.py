"""Converts a user's own job to the RunSpec of a resume check."""

import dataclasses
import shlex
from copy import replace

from failstop.model.contracts import DEFAULT_MAX_STATES, Resumes
from failstop.model.errors import UsageError
from failstop.model.job_spec import OUTPUT_PLACEHOLDER
from failstop.model.patterns import check_patterns
from failstop.model.redaction import Redactor
from failstop.model.spec import RunSpec
from failstop.model.text import quote_command
from failstop.model.user_job import UserJob
from failstop.workflows.user_job import build_user_spec


def build_resume_spec(
    job: UserJob, redactor: Redactor, compare: str | None, resume_command: str | None, max_states: int
) -> RunSpec:
    if job.has_fault:
        raise UsageError("a resume check crashes the job by itself; leave out --inject and --fault-line")
    check_patterns("--compare", compare)
    spec = _build_spec_with_directory(job, redactor, "the command")
    restart_job = None
    if resume_command is not None:
        restarted = dataclasses.replace(job, command=_split_command(resume_command))
        restart_job = _build_spec_with_directory(restarted, redactor, "--resume-command").job
    contract = Resumes(
        within=job.within,
        proof=job.get_values("proof") or None,
        memory_growth_mib=job.memory_growth_mib,
        compare=compare,
        command=resume_command,
        max_states=max_states,
    )
    options = {"compare": compare, "resume-command": resume_command}
    arguments = [f"--{name}={redactor.redact_text(value)}" for name, value in options.items() if value is not None]
    if max_states != DEFAULT_MAX_STATES:
        arguments.append(f"--max-states={max_states}")
    command = spec.labels.repeat_command.replace("failstop run", quote_command(["failstop", "resume", *arguments]), 1)
    labels = replace(spec.labels, repeat_command=command)
    return replace(spec, contract=contract, restart_job=restart_job, labels=labels)


def _build_spec_with_directory(job: UserJob, redactor: Redactor, subject: str) -> RunSpec:
    spec = build_user_spec(job, redactor)
    if not spec.job.uses_output_directory:
        raise UsageError(
            f"{subject} has no {OUTPUT_PLACEHOLDER}; write that where the job takes the directory of its checkpoints"
        )
    return spec


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise UsageError(f"--resume-command cannot be split into arguments: {error}") from None
