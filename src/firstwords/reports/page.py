"""The contents of a report, and their rendering as HTML."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from firstwords.core.version import __version__

if TYPE_CHECKING:
    from .figures import Figure


@dataclass(frozen=True)
class ReportTable:
    """A table in a report.

    Attributes:
        name: The stem of the files that it is saved in.
        cells: The formatted rows, of which the first is the header.
        numbers_from: The index of the first column that is aligned to the right.
        records: The same values unrounded, for the CSV file. By default, that has the cells.
    """

    name: str
    cells: Sequence[Sequence[str]]
    numbers_from: int = 99
    records: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True)
class Section:
    """A titled part of a page. An `external` one holds others' results, and is framed as such."""

    title: str
    notes: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    figures: Sequence["Figure"] = ()
    code: str = ""
    external: bool = False


@dataclass(frozen=True)
class Page:
    """A report, with the `lead` sentence that follows its title."""

    title: str
    lead: str
    sections: Sequence[Section]

    def html(self) -> str:
        """Render the page as one file, with its figures embedded."""
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        return environment.get_template("page.html").render(page=self, version=__version__)
