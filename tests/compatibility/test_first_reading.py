"""Version 1 of the reading rules is the first release's, as `store_first_reading.py` stored it."""

import json
import shutil
from pathlib import Path

import pytest

import firstwords

STORED = Path(__file__).parent / "format-1-reading"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


def texts_in(folder):
    return {file.name.partition("-")[2]: file.read_bytes() for file in Path(folder).glob("*.txt")}


def test_a_stopped_run_resumes_on_the_text_that_it_began_with(cli):
    answers, log = json.loads(Path("answers.json").read_bytes()), Path("stopped/metrics.jsonl")
    logged = log.read_bytes()
    outcome = cli(*answers["command"])
    assert outcome.code == 0, outcome.err
    assert logged and log.read_bytes().startswith(logged) and log.read_bytes() != logged
    rows = map(json.loads, log.read_bytes().splitlines())
    losses = {str(row["step"]): row["loss"] for row in rows}
    assert losses == pytest.approx(answers["losses"], abs=1e-3)


def test_prepare_records_its_version_and_the_first_gives_the_releases_text():
    for version in (1, 2):
        firstwords.prepare(["texts", "other"], f"{version}", reading_version=version)
        summary = json.loads(Path(f"{version}/corpus.json").read_bytes())
        assert summary["settings"]["reading_version"] == version
    assert texts_in("1") == texts_in("prepared")
    assert texts_in("2")["other.txt"] == b"Yes.\n\nSim.\n"


@pytest.mark.parametrize("name", sorted(file.name for file in (STORED / "texts").iterdir()))
def test_each_stored_file_is_read_differently_today(name):
    old, new = (firstwords.prepare(f"texts/{name}", "out", reading_version=n) for n in (1, 2))
    assert (old.sentences, old.characters) != (new.sentences, new.characters)
