import gc
import io
import os
import sys
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
import pytest
import torch
from hypothesis import settings
from tiny import train_tiny

from firstwords.api import pages
from firstwords.cli import main
from firstwords.core.downloads import fetch
from firstwords.reports.figures import Figure
from firstwords.studies.run_stage import run_stage
from firstwords.text.corpus.synthetic import write_language

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def own_folders_and_one_thread(tmp_path_factory):
    os.environ["FIRSTWORDS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Walking the imported libraries' objects in each collection took a tenth of the time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def refresh_page():
    """Drawing a page after each tiny run would double the tests' time. Yields the real function."""
    real = pages.refresh_page
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "refresh_page", lambda folder: None)
        yield real


@pytest.fixture(scope="session", autouse=True)
def no_real_downloads():
    """A data set is fetched only from a server that a test runs on the loopback address."""
    real = fetch._download

    def download(entry, folder):
        if "127.0.0.1" not in (
            huggingface_hub.HfApi().endpoint if entry.revision else entry.address
        ):
            raise OSError("the tests download nothing")
        real(entry, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetch, "_download", download)
        yield


@pytest.fixture
def in_this_process(monkeypatch):
    """Studies start no workers. The list gets the name of each stage that runs."""
    started, ended = [], []

    class Here:
        has_room = True

        def __init__(self, study, jobs, device):
            self.folder = study.folder

        def start(self, key, stage):
            started.append(stage.name)
            run_stage(self.folder, key, stage, None)
            ended.append(key)

        wait = staticmethod(ended.pop)
        close = staticmethod(ended.clear)

    monkeypatch.setattr("firstwords.studies.study.Processes", Here)
    return started


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(Figure, "rendered", lambda figure, kind: b"")


@pytest.fixture(scope="session")
def language(tmp_path_factory):
    return write_language(tmp_path_factory.mktemp("language"), sentences=2000, pairs_per_paradigm=6)


@pytest.fixture(scope="session")
def corpus(language):
    return language[0]


@pytest.fixture(scope="session")
def suite(language):
    return language[1]


@pytest.fixture(scope="session")
def run(corpus, tmp_path_factory):
    """A finished RoBERTa run, which tests must not change."""
    return train_tiny(corpus, tmp_path_factory.mktemp("runs") / "tiny", steps=30).run


@pytest.fixture(scope="session")
def causal_run(corpus, tmp_path_factory):
    """A finished Llama run with two milestones, which tests must not change."""
    folder, changes = tmp_path_factory.mktemp("runs") / "causal", {"train.lr": 1e-2}
    return train_tiny(corpus, folder, "llama", changes, steps=150, milestones=[1000, 2000]).run


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["firstwords", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FIRSTWORDS_DATA"):
        pytest.skip("FIRSTWORDS_DATA does not name a folder with the real data sets")
    return Path(os.environ["FIRSTWORDS_DATA"])


@pytest.fixture
def copied_code(tmp_path_factory, monkeypatch):
    """One folder for all tests, since Python remembers where it first found that package."""
    folder = tmp_path_factory.getbasetemp() / "code"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder))
    return folder
