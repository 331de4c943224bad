"""The contents of a report, and their rendering as HTML."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from firstwords.core.errors import InputError
from firstwords.core.version import __version__

if TYPE_CHECKING:
    from .figures import Figure

# Control characters other than white space, and the halves of pairs that a non-UTF-8 name leaves.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Replace the characters that SVG, HTML or LaTeX cannot hold."""
    return _UNPRINTABLE.sub("\ufffd", text)


@dataclass(frozen=True)
class ReportTable:
    """A table in a report.

    Attributes:
        name: The stem of the files that it is saved in.
        cells: The formatted rows, of which the first is the header.
        numbers_from: The index of the first column that is aligned to the right.
        records: The same values unrounded, for the CSV file. By default, that has the cells.
        caption: What the table is of, where its section and its header do not say so.
        is_folded: Whether the page shows only the caption, until that is clicked.
    """

    name: str
    cells: Sequence[Sequence[str]]
    numbers_from: int = 99
    records: Sequence[dict[str, Any]] = ()
    caption: str = ""
    is_folded: bool = False


@dataclass(frozen=True)
class Section:
    """A titled part of a page. An `external` one holds others' results, and is framed as such."""

    title: str
    notes: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    figures: Sequence["Figure"] = ()
    code: str = ""
    external: bool = False


# Sections, and a sentence about each thing that had to be left out of them.
Contents = Iterable[Section | str]


@dataclass(frozen=True)
class Page:
    """A report, with the `lead` sentence that follows its title.

    Its `parts` are generators, and so no file is read for them until the page is written.
    """

    title: str
    lead: str
    parts: Sequence[Contents]

    @property
    def sections(self) -> list[Section]:
        return [each for each in self._contents if isinstance(each, Section)]

    @property
    def omissions(self) -> list[str]:
        return list(dict.fromkeys(each for each in self._contents if isinstance(each, str)))

    @cached_property
    def _contents(self) -> list[Section | str]:
        contents: list[Section | str] = []
        for part in self.parts:
            try:
                contents += part
            except InputError as error:
                contents.append(str(error))
        return contents

    def html(self) -> str:
        """Render the page as one file, with its figures embedded."""
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        template = environment.get_template("page.html")
        return printable(template.render(page=self, version=__version__))
