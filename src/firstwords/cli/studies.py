"""The commands that run studies, compare results and write reports."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import firstwords
from firstwords.core.display import text_table
from firstwords.core.files import read_yaml

from .options import (
    DEVICE,
    TRUST_REMOTE_CODE,
    Flag,
    Json,
    parse_overrides,
    show,
    switch,
    with_flags,
)

System = Annotated[
    str, Argument(help="A run, results, a quoted glob of seeds, or STUDY:FACTOR=LEVEL.")
]


@with_flags(
    scale=Flag("paper|laptop", "Which of the study's scales to run. Default: paper."),
    jobs=Flag("N", "Run N stages in parallel.", int, 1),
    slurm=switch("Submit each stage as a Slurm job."),
    dry_run=switch("Only list the stages, with estimates of time and disk space."),
    device=DEVICE,
    trust_remote_code=TRUST_REMOTE_CODE,
)
def study(
    design: Annotated[str, Argument(metavar="NAME|FILE", help="See `firstwords studies`.")],
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder. Run again to resume.")],
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a study or recipe setting: seeds=5."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run every condition with every seed, compare them, and write a report."""
    settings = parse_overrides(overrides)
    result = firstwords.study(design, out, set=settings, **options)
    show(result, result.to_dict(), as_json)
    if not options["dry_run"] and any(run["status"] == "failed" for run in result.runs):
        raise Exit(1)


def studies(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The study to print.")] = None,
    as_json: Json = False,
) -> None:
    """List the published experiments, or print one to copy and edit."""
    from firstwords.studies.design import packaged_studies, study_path

    if name:
        path = study_path(name)
        show(path.read_text("utf-8").rstrip("\n"), read_yaml(path), as_json)
        return
    listed = [[name, read_yaml(path)["about"]] for name, path in packaged_studies().items()]
    described = [{"name": name, "description": about} for name, about in listed]
    show(text_table([["study", "what it is"], *listed]), described, as_json)


@with_flags(by_item=switch("Bootstrap over single items, as if they were independent."))
def compare(a: System, b: System, as_json: Json = False, **options: Any) -> None:
    """Test the difference, A minus B, between two runs or two conditions."""
    result = firstwords.compare(a, b, **options)
    show(result, result.to_dict(), as_json)


def report(folder: Annotated[Path, Argument(metavar="RUN|STUDY")], as_json: Json = False) -> None:
    """Write report.html, and its tables, figures and items as files."""
    page = firstwords.report(folder)
    files = page.with_suffix("")
    show(f"Wrote {page} and {files}", {"report": str(page), "files": str(files)}, as_json)
