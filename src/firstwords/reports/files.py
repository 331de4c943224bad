"""Writing a report: its HTML page, and its tables, figures and items as separate files."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import atomic_replace, format_csv, read_json_as, write_bytes, write_json
from firstwords.core.fingerprints import fingerprint
from firstwords.core.tables.write import as_cells

from .failure import warning_on_failure
from .items import LabelledResult, write_items
from .page import Page, ReportTable, printable

# Every release's pages end with this.
_SIGNATURE = b"<footer>Made by firstwords "


def write_report(folder: Path, page: Page, results: Iterable[LabelledResult]) -> Path | None:
    """Do as `write_page_and_files`, but warn and return None if that fails."""
    with warning_on_failure(folder):
        return write_page_and_files(folder, page, results)
    return None


def write_page(folder: Path, page: Page) -> Path:
    """Write `report.html`, with one warning about whatever it leaves out."""
    write_bytes(path := _own_page(folder), page.html().encode())
    if omissions := page.omissions:
        more = f" The page names {len(omissions) - 1:,} more." if omissions[1:] else ""
        say(f"Warning: {path} is incomplete. {printable(omissions[0])}{more}")
    return path


def write_page_and_files(folder: Path, page: Page, results: Iterable[LabelledResult]) -> Path:
    """Write the page and the files in `report/`. Any other files there are the user's, and stay."""
    _own_page(folder)
    files, parts = dict[str, bytes](), folder / "report"
    if parts.exists() and not parts.is_dir():
        raise InputError(f"{parts} is a file, where the report needs a folder. Rename it.")
    table_names, figure_names = {"items"}, set[str]()
    for section in page.sections:
        for table in section.tables:
            name = _unused(table.name, table_names)
            cells = as_cells(table.records) if table.records else table.cells
            texts = {"csv": format_csv(cells), "md": markdown(table), "tex": latex(table)}
            files |= {f"{name}.{k}": text.encode(errors="replace") for k, text in texts.items()}
        for figure in section.figures:
            name = _unused(figure.name, figure_names)
            files |= {f"{name}.svg": figure.svg, f"{name}.pdf": figure.rendered("pdf")}
    for name, content in files.items():
        with atomic_replace(parts / name) as partial:
            partial.write_bytes(content)
    _remove_outdated(parts, files)
    left_out = write_items(parts / "items.csv", list(results))
    return write_page(
        folder, Page(page.title, page.lead, [page.sections, page.omissions, left_out])
    )


def _remove_outdated(parts: Path, current: Collection[str]) -> None:
    """Delete the files that only an earlier report wrote, unless the user has changed them."""
    listing, earlier = parts / ".files.json", dict[str, str]()
    if listing.is_file():
        with suppress(InputError):
            earlier = read_json_as(listing, dict[str, str])
    for file in (f for f in parts.glob("*") if f.name in earlier and f.name not in current):
        if file.is_file() and fingerprint([file]) == earlier[file.name]:
            file.unlink()
    write_json(listing, {name: fingerprint([parts / name]) for name in current})


def _own_page(folder: Path) -> Path:
    """Return the page's path, unless something is there that firstwords did not write."""
    path = folder / "report.html"
    if path.exists() and not (path.is_file() and _SIGNATURE in path.read_bytes()):
        raise InputError(f"{path} was not made by firstwords, and is kept. Rename it.")
    return path


def _unused(name: str, used: set[str]) -> str:
    """Claim a file's stem, with a number if it is taken: `+gap` and `-gap` give the same."""
    names = ((name or "untitled") + (f"-{n}" if n > 1 else "") for n in count(1))
    free = next(each for each in names if each.casefold() not in used)
    used.add(free.casefold())
    return free


_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _one_line(cell: str) -> str:
    return " ".join(printable(cell).split())


def markdown(table: ReportTable) -> str:
    """Format a table as Markdown, with any markup in its cells escaped."""

    def escaped(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(cell))

    header, *rows = ([escaped(cell) for cell in row] for row in table.cells)
    rule = ["---:" if n >= table.numbers_from else "---" for n in range(len(header))]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex(table: ReportTable) -> str:
    """Format a table as LaTeX for the booktabs package, with special characters escaped."""

    def line(row: list[str]) -> str:
        cells = (_one_line(cell).translate(str.maketrans(_LATEX)) for cell in row)
        # A bracket or a star would otherwise belong to the line break before it.
        return re.sub(r"^(?=[\[*])", "{}", " & ".join(cells)) + r" \\"

    header, *rows = (line(list(row)) for row in table.cells)
    sides = "".join("r" if n >= table.numbers_from else "l" for n in range(len(table.cells[0])))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, "\\end{tabular}\n"])
