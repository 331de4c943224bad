"""Which files a study's stage has made, and whether they are all still there."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from firstwords.core.fingerprints import fingerprint

# People delete these to save room, or edit them, and no score depends on them.
_DISPENSABLE = {"checkpoints", "report", "report.html", "README.md", "metrics.jsonl", "__pycache__"}
# The files that later stages build on: weights and prepared text.
_PRODUCTS = (".safetensors", ".txt")


def list_files(output: Path) -> dict[str, int]:
    """Return the size of each file that a finished stage must keep, by its relative path."""
    files = {file.relative_to(output): file for file in sorted(output.rglob("*")) if file.is_file()}
    return {
        name.as_posix(): file.stat().st_size
        for name, file in files.items()
        if not any(part in _DISPENSABLE or part.startswith(".") for part in name.parts)
    }


def product_fingerprint(output: Path, files: Iterable[str]) -> str:
    """Hash the weights or the text among a stage's files."""
    return fingerprint([output / name for name in files if name.endswith(_PRODUCTS)])


def damaged_files(output: Path, files: Mapping[str, int]) -> list[str]:
    """List the files that are gone, emptied or cut. Tables and records may be saved again."""
    damaged = []
    for name, size in files.items():
        now = (output / name).stat().st_size if (output / name).is_file() else None
        is_fixed = name.endswith((*_PRODUCTS, ".npz"))
        if now != size and (is_fixed or not now):
            damaged.append(name)
    return damaged


def is_repairable(output: Path, damaged: Iterable[str]) -> bool:
    """Say whether a run can make these files again without training: its results and its export."""
    folders = {PurePosixPath(name).parent for name in damaged}
    if any(output.glob("checkpoints/*.pt")) and not (output / "model").exists():
        folders.discard(PurePosixPath("model"))
    return all(folder.name == "results" for folder in folders)


def looks_whole(output: Path, verb: str, suites: int) -> bool:
    """Judge an output of the first release, which listed no files, by what its verb writes."""
    if verb == "prepare":
        return any(output.rglob("*.txt")) and any(output.glob("*.json"))
    if verb != "evaluate":
        runs = [record.parent for record in output.rglob("run.json")]
        parts = ("recipe.yaml", "model/config.json", "model/model.safetensors")
        if not (runs and all((run / part).is_file() for run in runs for part in parts)):
            return False
    if verb not in ("evaluate", "finetune"):
        return True
    results = output if verb == "evaluate" else output / "results"
    summaries = {file.stem for file in results.glob("[!.]*.json")}
    tables = {file.stem for file in results.glob("[!.]*.csv")}
    return len(summaries) >= suites and summaries == tables
