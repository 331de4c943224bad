"""`firstwords.push`."""

from pathlib import Path

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError, InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run


def push(run: StrPath, repo: str, *, public: bool = False) -> str:
    """Upload a run's model to the Hugging Face Hub, with its milestones as revisions.

    A new repository is private unless `public` is set. Returns its address.
    """
    import huggingface_hub
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    source = Run(Path(run).expanduser())
    source.require_finished()
    try:
        validate_repo_id(repo)
    except ValueError:
        raise InputError(f"{repo} is no repository's name. Write it as owner/name.") from None
    api = huggingface_hub.HfApi()
    revisions = {"main": source.model, **{f.name: f for f in source.saved_milestones().values()}}
    try:
        address = api.create_repo(repo, private=not public, exist_ok=True)
        for revision, folder in revisions.items():
            say(f"Uploading {revision}.")
            if revision != "main":
                api.create_branch(address.repo_id, branch=revision, exist_ok=True)
            api.upload_folder(repo_id=address.repo_id, folder_path=folder, revision=revision)
    except Exception as error:  # the classes of its errors change between versions
        reason = str(error).strip().partition("\n")[0]
        raise FirstwordsError(
            f"The upload to {repo} failed ({reason}). Log in with `hf auth login`, and repeat the "
            "command: files that have arrived are not sent again."
        ) from None
    return str(address)
