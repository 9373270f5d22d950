"""Scores the root-cause analysis on stored runs whose true causes are known.

    python benchmarks/root_cause/score.py RESULTS.json...

The files are from `failstop repro --all --matrix --json` and from run_jobs.py. The exit status is 1 if under 90% of
all answers are right, if 2% or more are wrong, or if a run failed and has no label.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from grading import Grade, grade_answer, hide_fault
from labels import Label, derive_injection_label, load_arm_labels, load_jobs

from failstop.analysis.root_cause import find_root_cause
from failstop.model.cases import Role
from failstop.model.contracts import Fails
from failstop.model.errors import UsageError
from failstop.model.record import Record
from failstop.model.results import Result
from failstop.model.root_cause import RootCause
from failstop.runner.result_loader import read_results

MIN_RIGHT_PERCENT, WRONG_PERCENT_LIMIT = 90, 2


class RunSet(StrEnum):
    MATRIX = "matrix"
    CATALOGUE = "catalogue"
    JOBS = "jobs"


@dataclass(frozen=True)
class GradedRun:
    id: str
    run_set: RunSet
    label: Label
    answer: RootCause | None
    grade: Grade


@dataclass
class Score:
    graded: list[GradedRun] = field(default_factory=list)
    healthy_count: int = 0  # of the runs in which nothing failed
    false_alarms: list[tuple[str, RootCause]] = field(default_factory=list)
    unlabelled_ids: list[str] = field(default_factory=list)
    unjudged_count: int = 0

    @property
    def meets_targets(self) -> bool:
        counts, total = Counter(run.grade for run in self.graded), len(self.graded)
        has_enough_right = 100 * counts[Grade.RIGHT] >= MIN_RIGHT_PERCENT * total
        has_few_wrong = 100 * counts[Grade.WRONG] < WRONG_PERCENT_LIMIT * total
        return has_enough_right and has_few_wrong and not self.unlabelled_ids


def score_runs(runs: Iterable[Result], analyse_record: Callable[[Record], RootCause | None]) -> Score:
    score, labels = Score(), {**load_arm_labels(), **load_jobs()}
    for run in runs:
        if not (run.judged and run.record):
            score.unjudged_count += 1
            continue
        answer = analyse_record(hide_fault(run.record))
        if not has_failure(run, run.record):
            score.healthy_count += 1
            if answer:
                score.false_alarms.append((run.id, answer))
        elif label := find_label(run, run.record, labels):
            grade = grade_answer(answer, label, run.record)
            score.graded.append(GradedRun(run.id, get_run_set(run), label, answer, grade))
        else:
            score.unlabelled_ids.append(run.id)
    return score


def has_failure(run: Result, record: Record) -> bool:
    return bool(record.injections or isinstance(run.contract, Fails) or run.findings or record.has_failed)


def find_label(run: Result, record: Record, labels: Mapping[str, Label]) -> Label | None:
    if record.injections:
        return derive_injection_label(record) if len(record.injections) == 1 else None
    return labels.get(run.id)


def get_run_set(run: Result) -> RunSet:
    if not run.subject:
        return RunSet.JOBS
    return RunSet.MATRIX if run.subject.role is Role.CELL else RunSet.CATALOGUE


def format_answer(answer: RootCause | None) -> str:
    return f"{answer.kind}, pid {answer.pid}, rank {answer.rank}: {answer.description!r}" if answer else "None"


def format_shares(name: str, runs: Sequence[GradedRun]) -> str:
    counts = Counter(run.grade for run in runs)
    shares = (f"{counts[grade] / len(runs):.1%} ({counts[grade]})" for grade in Grade)
    return f"| {name} | {len(runs)} | {' | '.join(shares)} |"


def print_score(score: Score) -> None:
    for grade in (Grade.UNKNOWN, Grade.WRONG):
        for run in score.graded:
            if run.grade is grade:
                print(f"{grade}: {run.id}\n    answer: {format_answer(run.answer)}\n    label: {run.label.reason}")
    for run_id, answer in score.false_alarms:
        print(f"false alarm: {run_id}\n    answer: {format_answer(answer)}")
    for run_id in score.unlabelled_ids:
        print(f"no label: {run_id}")
    print("\n| Set | Runs | Right | Unknown | Wrong |\n|---|---|---|---|---|")
    runs_by_set = {str(name): [run for run in score.graded if run.run_set is name] for name in RunSet}
    for name, runs in (runs_by_set | {"all": score.graded}).items():
        if runs:
            print(format_shares(name, runs))
    print(f"\nFalse alarms: {len(score.false_alarms)} of {score.healthy_count} runs in which nothing failed")
    print(f"Failed with no label: {len(score.unlabelled_ids)}. Skipped or not judged: {score.unjudged_count}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="RESULTS.json")
    try:
        runs = [run for path in parser.parse_args().paths for run in read_results(path).runs]
    except UsageError as error:
        parser.error(str(error))
    score = score_runs(runs, find_root_cause)
    print_score(score)
    return int(not score.meets_targets)


if __name__ == "__main__":
    sys.exit(main())
