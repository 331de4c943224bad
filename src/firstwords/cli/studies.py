"""The commands for many runs, and for looking at results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .options import Device, Json, parse_changes, show, stoppable

System = Annotated[
    str, Argument(help="A run, results, a quoted glob of seeds, or STUDY:FACTOR=LEVEL.")
]


def study(
    design: Annotated[str, Argument(metavar="NAME|FILE", help="See `firstwords studies`.")],
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder. Repeat to go on.")],
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Of the study or its recipe: seeds=5."),
    ] = None,
    scale: Annotated[str | None, Option(metavar="paper|laptop", help="Default: paper.")] = None,
    jobs: Annotated[int, Option(metavar="N", help="Run so many stages at once.")] = 1,
    slurm: Annotated[bool, Option("--slurm", help="Submit each stage as a Slurm job.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the stages, with estimates.")] = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Run conditions by seeds, compare them, and write a report."""
    settings = parse_changes(changes or [])
    from firstwords.studies.study import study

    with stoppable():
        result = study(
            design,
            out,
            set=settings,
            scale=scale,
            jobs=jobs,
            slurm=slurm,
            dry_run=dry_run,
            device=device,
        )
    show(result, result.to_dict(), as_json)
    if not dry_run and any(run["status"] == "failed" for run in result.runs):
        raise Exit(1)


def studies(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Print this one.")] = None,
    as_json: Json = False,
) -> None:
    """List the published experiments, or print one to copy and edit."""
    from firstwords.core.display import text_table
    from firstwords.core.files import read_yaml
    from firstwords.studies.design import shipped_studies, study_path

    if name:
        path = study_path(name)
        show(path.read_text("utf-8").rstrip("\n"), read_yaml(path), as_json)
        return
    listed = [[name, read_yaml(path)["about"]] for name, path in shipped_studies().items()]
    described = [{"name": name, "description": about} for name, about in listed]
    show(text_table([["study", "what it is"], *listed]), described, as_json)


def compare(
    a: System,
    b: System,
    by_item: Annotated[
        bool, Option("--by-item", help="Resample single items, as if they were independent.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Test the difference between two runs, or two conditions: A less B."""
    from firstwords.api.compare import compare

    result = compare(a, b, by_item=by_item)
    show(result, result.to_dict(), as_json)


def report(
    folder: Annotated[Path, Argument(metavar="RUN|STUDY")],
    as_json: Json = False,
) -> None:
    """Write report.html, and its tables, figures and items as files."""
    from firstwords.api.report import report

    page = report(folder)
    files = page.with_suffix("")
    show(f"Wrote {page} and {files}", {"report": str(page), "files": str(files)}, as_json)
