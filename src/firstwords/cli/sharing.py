"""The commands that bring data in and send models out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .options import Device, Json, Method, show, stoppable

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A finished run.")]

data = Typer(no_args_is_help=True, rich_markup_mode=None, help="List or fetch named data sets.")


def submit(
    run: RunFolder,
    folder: Annotated[
        Path | None, Option("--data", metavar="DIR", help="BabyLM's evaluation_data folder.")
    ] = None,
    method: Method = None,
    finetune: Annotated[bool, Option(help="Also fine-tune for (Super)GLUE, which is slow.")] = True,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Write BabyLM's submission files, and list what is missing."""
    from firstwords.api.submit import submit

    with stoppable():
        result = submit(run, data=folder, method=method, finetune=finetune, device=device)
    show(result, result.to_dict(), as_json)


def push(
    run: RunFolder,
    repo: Annotated[str, Argument(metavar="REPO", help="On the Hub: owner/name.")],
    public: Annotated[bool, Option("--public", help="Make a new repository public.")] = False,
    as_json: Json = False,
) -> None:
    """Upload a model to the Hugging Face Hub, with its milestones as revisions."""
    from firstwords.api.push import push

    address = push(run, repo, public=public)
    show(address, {"url": address}, as_json)


@data.command("list")
def list_data(as_json: Json = False) -> None:
    """Show the named sets, with their makers and terms."""
    from firstwords.core.downloads.catalogue import DATA_SETS
    from firstwords.core.downloads.fetch import present

    listed, lines = [], []
    for name, entry in DATA_SETS.items():
        facts = {key: getattr(entry, key) for key in ("about", "credit", "terms", "address")}
        listed.append({"name": name, **facts, "path": (path := present(name))})
        how = f"firstwords data get {name}" if entry.files else f"by hand, from {entry.address}"
        lines.append(
            f"{name}: {entry.about}\n  by     {entry.credit}\n  terms  {entry.terms}\n"
            + (f"  here   {path}" if path else f"  get    {how}")
        )
    show("\n".join(lines), listed, as_json)


@data.command("get")
def get_data(
    names: Annotated[list[str], Argument(metavar="NAME...", help="See `firstwords data list`.")],
    as_json: Json = False,
) -> None:
    """Download sets into the cache, and print where they are."""
    from firstwords.core.downloads.fetch import data_set, fetch

    for name in names:
        data_set(name)
    paths = {name: str(fetch(name)) for name in names}
    show("\n".join(paths.values()), paths, as_json)
