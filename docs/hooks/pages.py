"""MkDocs hooks that add the pages which are not in docs/: the README, notebooks and reference."""

import re
from pathlib import Path
from typing import Any

import jupytext
import reference  # MkDocs puts this folder on the path
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
# Each file's place in the site, by its place in the repository.
OUTSIDE = {
    "README.md": "index.md",
    **{name: name for name in ("ARCHITECTURE.md", "CONTRIBUTING.md", "LICENSE", "CITATION.cff")},
    **{f"examples/{file.name}": f"examples/{file.name}" for file in ROOT.glob("examples/*.py")},
}


def on_files(files: Files, config: Any) -> Files:
    pages = {place: (ROOT / name).read_text("utf-8") for name, place in OUTSIDE.items()}
    pages["reference/commands.md"] = reference.commands()
    pages["reference/python.md"] = reference.python()
    pages["reference/recipe-keys.md"] = reference.recipe_keys()
    for tutorial in (ROOT / "docs/tutorials").glob("*.md"):
        pages[f"tutorials/{tutorial.stem}.ipynb"] = _notebook(tutorial.read_text("utf-8"))
    for place, content in pages.items():
        files.append(File.generated(config, place, content=content))
    return files


def _notebook(markdown: str) -> str:
    """Return a tutorial as a notebook, without the outputs, which running it will show."""
    cells = jupytext.reads(re.sub(r"```text\n.*?```\n", "", markdown, flags=re.DOTALL), "md")
    cells.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    return jupytext.writes(cells, "ipynb")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Mend the links between the repository's root and docs/, which are one folder in the site."""
    if page.file.src_uri.startswith("tutorials/"):
        download = f"\n\n[Download this tutorial as a notebook]({page.file.name}.ipynb)\n\n"
        return markdown.replace("../../README.md", "../index.md").replace("\n\n", download, 1)
    if "/" in page.file.src_uri:
        return markdown
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown).replace("](README.md", "](index.md")
