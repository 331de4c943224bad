"""Writing a report: its HTML page, and its tables, figures and items as separate files."""

import re
from pathlib import Path

from firstwords.core.files import atomic_replace, format_csv, write_bytes
from firstwords.core.tables.write import as_cells

from .items import LabelledResult, write_items
from .page import Page, ReportTable


def write_page(folder: Path, page: Page) -> Path:
    write_bytes(folder / "report.html", page.html().encode())
    return folder / "report.html"


def write_report(folder: Path, page: Page, results: list[LabelledResult]) -> Path:
    """Write the page and the files in `report/`. Any other files there are the user's, and stay."""
    files, parts = dict[str, bytes](), folder / "report"
    for section in page.sections:
        for table in section.tables:
            cells = as_cells(table.records) if table.records else table.cells
            texts = {"csv": format_csv(cells), "md": markdown(table), "tex": latex(table)}
            files |= {f"{table.name}.{kind}": text.encode() for kind, text in texts.items()}
        for figure in section.figures:
            files[f"{figure.name}.svg"] = figure.svg
            files[f"{figure.name}.pdf"] = figure.rendered("pdf")
    for name, content in files.items():
        with atomic_replace(parts / name) as partial:
            partial.write_bytes(content)
    write_items(parts / "items.csv", results)
    return write_page(folder, page)


_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def markdown(table: ReportTable) -> str:
    """Format a table as Markdown, with any markup in its cells escaped."""

    def escaped(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(cell.split()))

    header, *rows = ([escaped(cell) for cell in row] for row in table.cells)
    rule = ["---:" if n >= table.numbers_from else "---" for n in range(len(header))]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex(table: ReportTable) -> str:
    """Format a table as LaTeX for the booktabs package, with special characters escaped."""

    def line(row: list[str]) -> str:
        cells = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row)
        # A bracket or a star would otherwise belong to the line break before it.
        return re.sub(r"^(?=[\[*])", "{}", " & ".join(cells)) + r" \\"

    header, *rows = (line(list(row)) for row in table.cells)
    sides = "".join("r" if n >= table.numbers_from else "l" for n in range(len(table.cells[0])))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, "\\end{tabular}\n"])
