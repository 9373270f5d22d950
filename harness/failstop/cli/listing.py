"""failstop list and failstop shards"""

import argparse
import itertools
import json
import textwrap
from copy import replace

from failstop.catalogue import loader
from failstop.catalogue.arms import CatalogueArm
from failstop.catalogue.selection import CaseSelection
from failstop.model.cases import NoContract
from failstop.model.errors import ExitStatus
from failstop.runner.files import check_outputs
lazy from failstop.catalogue.shards import GPU_SHARD
lazy from failstop.catalogue.specs import build_arm_spec
lazy from failstop.runner.store import write_json
lazy from failstop.workflows.nightly import build_shards


def list_cases(options: argparse.Namespace) -> ExitStatus:
    check_outputs([options.json])
    selected = replace(CaseSelection.from_options(vars(options)), all_reports=not options.matrix).select_arms()
    cases = [list(arms) for _, arms in itertools.groupby(selected, lambda arm: arm.case_id)]
    if options.json:
        write_json(options.json, {"format": 1, "cases": [_describe_case(arms) for arms in cases]})
    for arms in cases:
        _print_case(arms)
    return ExitStatus.GOOD


def list_shards(options: argparse.Namespace) -> ExitStatus:
    check_outputs([options.json])
    shards = build_shards(loader.get_private_directories(options.cases), options.gpu)
    if options.json:
        plan = {name: [spec.id for spec in specs] for name, specs in shards.items()}
        write_json(options.json, {"format": 1, "shards": plan})
    if options.names_as_json:
        print(json.dumps([name for name in shards if name != GPU_SHARD]))
    else:
        print(*(f"{name}: {len(specs)} runs" for name, specs in shards.items()), sep="\n")
    return ExitStatus.GOOD


def _print_case(arms: list[CatalogueArm]) -> None:
    case = arms[0].case
    tags = [tag for tag in (case.package, case.kind) if tag]
    if any(arm.declaration.unfixed for arm in arms):
        tags.append("still open")
    print(f"{arms[0].case_id} ({', '.join(tags)})  {case.source}")
    paragraphs = [case.claim, f"Arms: {', '.join(arm.name for arm in arms)}"]
    if isinstance(case.for_new_releases, NoContract):
        paragraphs.append(f"No contract for new releases: {case.for_new_releases.reason}")
    for paragraph in paragraphs:
        print(textwrap.fill(paragraph, 100, initial_indent="    ", subsequent_indent="    "))


def _describe_case(arms: list[CatalogueArm]) -> dict[str, object]:
    case = arms[0].case
    return {
        "id": arms[0].case_id,
        "report": arms[0].directory.name,
        "source": case.source,
        "fix": case.fix,
        "package": case.package,
        "class": case.kind,
        "claim": case.claim,
        "caveat": case.caveat,
        "for_new_releases": None if isinstance(case.for_new_releases, NoContract) else case.for_new_releases,
        "arms": list(map(_describe_arm, arms)),
    }


def _describe_arm(arm: CatalogueArm) -> dict[str, object]:
    declaration = arm.declaration
    return {
        "id": arm.id,
        "name": arm.name,
        "role": arm.role,
        "realism": arm.realism,
        "python": declaration.environment.python,
        "pins": declaration.environment.pins,
        "needs": build_arm_spec(arm).needs,
        "contract": arm.contract,
        "shows": declaration.shows,
        "rate": declaration.rate,
        "unfixed": declaration.unfixed,
    }
