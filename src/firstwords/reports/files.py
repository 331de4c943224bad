"""Writes a report: its page, and its tables, figures and items as files of their own."""

from pathlib import Path

from firstwords.core.files import atomic_replace, table_rows, write_bytes
from firstwords.core.tables.write import as_cells

from .formats import latex, markdown
from .items import LabelledResult, write_items
from .page import Page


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
