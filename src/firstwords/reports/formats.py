"""Tables as Markdown and LaTeX, in which text stays text."""

import re

from .page import ReportTable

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
    def escaped(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(cell.split()))

    header, *rows = ([escaped(cell) for cell in row] for row in table.cells)
    rule = ["---:" if n >= table.numbers_from else "---" for n in range(len(header))]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def latex(table: ReportTable) -> str:
    """For the package booktabs."""

    def line(row: list[str]) -> str:
        cells = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row)
        # A bracket or a star would otherwise belong to the line break before it.
        return re.sub(r"^(?=[\[*])", "{}", " & ".join(cells)) + r" \\"

    header, *rows = (line(list(row)) for row in table.cells)
    sides = "".join("r" if n >= table.numbers_from else "l" for n in range(len(table.cells[0])))
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, "\\end{tabular}\n"])
