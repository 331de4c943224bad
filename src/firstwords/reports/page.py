"""What a report holds, and its HTML."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from firstwords.core.version import __version__

if TYPE_CHECKING:
    from .figures import Figure


@dataclass(frozen=True)
class ReportTable:
    """The first of the `cells` is the header. `records` are the same figures, unrounded."""

    name: str
    cells: Sequence[Sequence[str]]
    numbers_from: int = 99
    records: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True)
class Section:
    """One that is `apart` holds what others have measured."""

    title: str
    notes: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    figures: Sequence["Figure"] = ()
    code: str = ""
    apart: bool = False


@dataclass(frozen=True)
class Page:
    title: str
    lead: str
    sections: Sequence[Section] = field(repr=False)

    def html(self) -> str:
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        return environment.get_template("page.html").render(page=self, version=__version__)
