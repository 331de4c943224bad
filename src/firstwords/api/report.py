"""`firstwords.report`."""

from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import atomic_replace, table_rows, write_bytes
from firstwords.core.locations import StrPath
from firstwords.core.tables.write import as_cells
from firstwords.reports.formats import latex, markdown
from firstwords.reports.items import LabelledResult, write_items
from firstwords.reports.page import Page
from firstwords.reports.run_page import run_page, runs_in
from firstwords.reports.study_page import study_page
from firstwords.results.study_folder import StudyFolder
from firstwords.results.study_table import StudyTable


def report(folder: StrPath) -> Path:
    """Write a run's or a study's `report.html`, and its tables, figures and items in `report/`."""
    path = Path(folder).expanduser()
    if (study := StudyFolder(path)).exists():
        return write_report(path, *study_page(StudyTable(study)))
    if not runs_in(path):
        raise InputError(f"{path} is no run or study. Give the --out of train, finetune or study.")
    return write_report(path, *run_page(path))


def write_page(folder: Path, page: Page) -> Path:
    write_bytes(folder / "report.html", page.html().encode())
    return folder / "report.html"


def write_report(folder: Path, page: Page, results: list[LabelledResult]) -> Path:
    """Only the files that it writes are replaced, since people keep their own among them."""
    files, parts = dict[str, bytes](), folder / "report"
    for section in page.sections:
        for table in section.tables:
            cells = as_cells(table.records) if table.records else table.cells
            texts = {"csv": table_rows(cells), "md": markdown(table), "tex": latex(table)}
            files |= {f"{table.name}.{kind}": text.encode() for kind, text in texts.items()}
        for figure in section.figures:
            files |= {
                f"{figure.name}.svg": figure.svg,
                f"{figure.name}.pdf": figure.rendered("pdf"),
            }
    for name, content in files.items():
        with atomic_replace(parts / name) as partial:
            partial.write_bytes(content)
    write_items(parts / "items.csv", results)
    return write_page(folder, page)
