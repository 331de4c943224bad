"""The commands that download data sets and publish models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import firstwords

from .options import DEVICE, METHOD, TRUST_REMOTE_CODE, Flag, Json, StrictCommand, show, with_flags

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A finished run.")]

data = Typer(no_args_is_help=True, rich_markup_mode=None, help="List or fetch named data sets.")


@with_flags(
    data=Flag("DIR", "BabyLM's evaluation_data folder.", Path),
    method=METHOD,
    finetune=Flag(None, "Also fine-tune on (Super)GLUE, which is slow.", bool, True),
    device=DEVICE,
    trust_remote_code=TRUST_REMOTE_CODE,
)
def submit(run: RunFolder, as_json: Json = False, **options: Any) -> None:
    """Write BabyLM's submission files, and list what is missing."""
    result = firstwords.submit(run, **options)
    show(result, result.to_dict(), as_json)


def push(
    run: RunFolder,
    repo: Annotated[str, Argument(metavar="REPO", help="The Hub repository, as owner/name.")],
    public: Annotated[bool, Option("--public", help="Make a new repository public.")] = False,
    as_json: Json = False,
) -> None:
    """Upload a model to the Hugging Face Hub, with its milestones as revisions."""
    address = firstwords.push(run, repo, public=public)
    show(address, {"url": address}, as_json)


@data.command("list", cls=StrictCommand)
def list_data(as_json: Json = False) -> None:
    """List the named data sets, with their authors and licences."""
    from firstwords.core.downloads.catalogue import DATA_SETS
    from firstwords.core.downloads.fetch import local_copy

    listed, lines = [], []
    for name, entry in DATA_SETS.items():
        facts = {key: getattr(entry, key) for key in ("about", "credit", "terms", "address")}
        path = local_copy(name)
        listed.append({"name": name, **facts, "path": path})
        by_hand = entry.instructions or f"by hand, from {entry.address}"
        how = f"firstwords data get {name}" if entry.can_be_fetched else by_hand
        lines.append(
            f"{name}: {entry.about}\n  by     {entry.credit}\n  terms  {entry.terms}\n"
            + (f"  here   {path}" if path else f"  get    {how}")
        )
    show("\n".join(lines), listed, as_json)


@data.command("get", cls=StrictCommand)
def get_data(
    names: Annotated[list[str], Argument(metavar="NAME...", help="See `firstwords data list`.")],
    as_json: Json = False,
) -> None:
    """Download data sets into the cache, and print where they are."""
    from firstwords.core.downloads.fetch import data_set, fetch

    for name in names:
        data_set(name)  # Refuse a misspelt name before any download starts.
    paths = {name: str(fetch(name)) for name in names}
    show("\n".join(paths.values()), paths, as_json)
