"""MkDocs hooks that add the pages which are not in docs/: the README's, and the reference."""

import re
from pathlib import Path
from typing import Any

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
    for place, content in pages.items():
        files.append(File.generated(config, place, content=content))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Mend the links between the repository's root and docs/, which are one folder in the site."""
    if "/" in page.file.src_uri:
        return markdown
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown).replace("](README.md", "](index.md")
