"""The tutorials, run as notebooks on the demo's language. Each one's first cell has its inputs."""

import shutil
from pathlib import Path

import jupytext
import pytest
from labelled import write_task
from tiny import sentences

TUTORIALS = Path(__file__).parents[1] / "docs/tutorials"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(name, **inputs):
    """Run a tutorial with other inputs, and return its variables."""
    cells = jupytext.read(TUTORIALS / f"{name}.md").cells
    first, *rest = (cell.source for cell in cells if cell.cell_type == "code")
    exec(first, variables := {})
    assert inputs.keys() <= variables.keys()
    variables |= inputs
    for source in rest:
        exec(source, variables)
    return variables


def test_the_tagger(tmp_path, copied_code, capsys):
    for seed, name in enumerate(["train.txt", "dev.txt", "test.txt"]):
        write_task(tmp_path, "tag", 30, seed).rename(name)
    Path("xho.txt").write_text("\n".join(sentences()[:150]))
    found = follow("tagger", SENTENCE="the old king likes the ball today")
    (result,), printed = found["tuned"].results, capsys.readouterr().out
    assert result.score > 85
    assert "ARG0 the old king\nV likes\nARG1 the ball\n" in printed
    assert f"| {result.score:.1f} |" in printed


def test_the_rearing_experiment(corpus, in_this_process, no_drawing):
    found = follow("rearing", TEXT=corpus, WORDS=3000, SEEDS=2)
    assert len(in_this_process) == 8
    assert len(found["at_noun"]) == 4
    assert Path("study/report.html").is_file()


def test_the_babylm_entry(corpus, suite):
    pairs = shutil.copytree(suite, "evaluation_data/full_eval/blimp_filtered")
    found = follow("babylm", CORPUS=corpus, WORDS=12_000, GRAMMAR=pairs, DATA="evaluation_data")
    assert "blimp" not in found["submission"].missing
    assert found["submission"].file.is_file()
