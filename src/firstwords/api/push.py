"""`firstwords.push`: a run's model, uploaded to the Hugging Face Hub."""

from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError, InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.hub.locate import model_folder, weight_files

from .spec import Spec


def push(run: StrPath, repo: str, *, public: bool = False) -> str:
    """Upload a run's model to the Hugging Face Hub, with its milestones as revisions.

    Args:
        run: The folder of a finished run.
        repo: The repository, as `owner/name`. It is created if it does not exist.
        public: Make a new repository public. By default it is private.

    Returns:
        The repository's address.

    Examples:
        >>> firstwords.push("runs/a", "me/my-model")  # doctest: +SKIP
    """
    return PushSpec(Run(Path(run).expanduser()), repo, public).check_and_run()


@dataclass(frozen=True)
class PushSpec(Spec[str]):
    """A call of `push`."""

    source: Run
    repo: str
    public: bool

    def check(self) -> None:
        self.source.require_finished()
        weight_files(model_folder(self.source.folder))
        try:
            validate_repo_id(self.repo)
        except ValueError:
            raise InputError(
                f"{self.repo} is not a valid repository name. Write it as owner/name."
            ) from None

    def run(self) -> str:
        api = huggingface_hub.HfApi()
        milestones = {folder.name: folder for folder in self.source.saved_milestones().values()}
        try:
            address = api.create_repo(self.repo, private=not self.public, exist_ok=True)
            for revision, folder in {"main": self.source.model, **milestones}.items():
                say(f"Uploading {revision}.")
                if revision != "main":
                    api.create_branch(address.repo_id, branch=revision, exist_ok=True)
                api.upload_folder(repo_id=address.repo_id, folder_path=folder, revision=revision)
        except Exception as error:  # The Hub client's exception classes vary between versions.
            reason = str(error).strip().partition("\n")[0]
            raise FirstwordsError(
                f"The upload to {self.repo} failed ({reason}). Log in with `hf auth login`, and "
                "repeat the command: files that have arrived are not sent again."
            ) from None
        return str(address)
