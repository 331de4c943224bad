"""A study's file and folder: nothing in them is ignored, and nothing gives a traceback."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml
from fuzzing import HARMLESS, fuzz

import firstwords
from firstwords import InputError
from firstwords.reports.study_page import study_page
from firstwords.results.study_folder import StudyFolder
from firstwords.results.study_table import StudyTable
from firstwords.studies.design import read_design
from firstwords.studies.grid import build_grid

STORED = Path(__file__).parents[1] / "compatibility" / "format-1"
DESIGN = """\
recipe: demo
seeds: 1
set: {train.steps: 2}
values: {pairs: 2}
factors:
  policy: [80-10-10, 90-10]
  text: {all: {words: null}, some: {words: 1k}}
exclude: [{policy: 90-10, text: some}]
compare: [policy]
stages:
  clean: {prepare: text.txt, language: en, max_words: $text.words}
  first: {train: $clean, set: [{objective.policy: $policy}]}
  more: {continue: text.txt, shards: 2, times: 1, max_words: 500}
  grammar: {evaluate: [pairs], limit: $pairs}
slurm: {time: "1:00:00", setup: module load python}
scales: {laptop: {pairs: 1}}
"""


@pytest.fixture(autouse=True)
def project(suite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    Path("text.txt").write_text("the dog runs .\n")
    shutil.copytree(suite, "pairs")
    Path("design.yaml").write_text(DESIGN)


def dry_run(file="design.yaml", **flags):
    runs = firstwords.study(file, "out", dry_run=True, **flags).runs
    if error := next((run["error"] for run in runs if run["error"]), None):
        raise InputError(error)
    return [run["id"] for run in runs]


def arguments(name, **changes):
    stages = build_grid(read_design("design.yaml", None, changes)).stages.values()
    return next(stage.arguments for stage in stages if stage.name.startswith(name))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"exclude": [{"policy": "90-1"}]}, "no level of policy. Did you mean 90-10"),
        ({"exclude": [{"text": ["some", "Al"]}]}, "Al, which is no level of text"),
        ({"exclude": [{"text": []}]}, "exclude.text"),
        ({"exclude": [{"polcy": "90-10"}]}, "no factor polcy"),
        ({"compare": ["90-10"]}, "no factor 90-10"),
        ({"compare": ["policy", "policy"]}, "twice"),
        ({"policy": {1: "90-10", "1": "80-10-10"}}, "twice"),
        ({"values.pears": 3}, "no stage uses .pears"),
        ({"stages.first.recipe": "laptop", "recipe": "gpt2"}, "--set recipe has no effect"),
        ({"set.objective.policy": "100-0"}, "--set set.objective.policy has no effect"),
        ({"stages.first": {"continue": "$policy", "model": "m"}, "model.layers": 1}, "no effect"),
        ({"stages.first.set.seed": 3}, "cannot hold a seed"),
        ({"stages.first.corpus": "other.txt"}, "gives the corpus already"),
        ({"stages.more": {"adapt": "rte", "corpus": "text.txt"}}, "use `continue`"),
        ({"stages.more.max-words": 9}, "twice"),
        ({"stages.more.model": "a", "stages.more.init": "b"}, "Give only one"),
        ({"stages.more.model": "$first.model"}, "has no parts"),
        ({"stages.clean.language": False}, "unless they are quoted"),
        ({"factors.policy.new": "100-0"}, "Replace that as a whole"),
        ({"stages.clean.remove_if": len}, "Name it, as in my_module"),
        ({"slurm.time": "2h"}, "slurm.time is '2h'"),
        ({"seeds": 10**6}, "limit is 10,000"),
        ({"seeds": 5000}, "20,000 runs"),
        ({"stages.clean.prepare": []}, "No corpus was given"),
        ({"seeds": 99, "stages.more.shards": 999, "stages.more.times": 999}, "limit is 100,000"),
        (
            {
                "values": {f"v{n}": [f"$v{n + 1}"] * 9 for n in range(12)}
                | {"v12": 1, "pairs": "$v0"}
            },
            "100,000 values",
        ),
    ],
)
def test_what_would_be_ignored_or_is_too_large_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        dry_run(set=changes)


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("{pairs: 2}", "{pairs: 2, spare: 1}", "no stage uses the value spare"),
        ("{words: 1k}", "{words: 1k, lr: 1}", "no stage uses $text.lr"),
        ("  first:", "  spare: {train: text.txt}\n  first:", "the stage spare is not run"),
    ],
)
def test_a_part_of_the_file_that_has_no_effect_is_named(old, new, warning, capsys):
    dry_run()
    assert "Warning" not in capsys.readouterr().err
    Path("design.yaml").write_text(DESIGN.replace(old, new))
    dry_run()
    assert f"Warning: {warning}" in capsys.readouterr().err


def test_exclude_may_name_a_level_that_an_override_has_left_out():
    grid = build_grid(read_design("design.yaml", None, {"policy": ["80-10-10", "100-0"]}))
    assert len(grid.conditions) == 4


def test_an_override_wins_over_a_stages_flag_and_adds_to_its_list():
    more = arguments("more", **{"corpus.max_words": 7})
    assert (more.get("max_words"), more["set"]) == (None, {"corpus.max_words": 7})
    changes = arguments("first", **{"stages.first.set.train.lr": 0.5})["set"]
    assert changes == {"train.steps": 2, "objective.policy": "80-10-10", "train.lr": 0.5}


def test_an_override_may_be_a_path():
    assert dry_run(set={"stages.clean.prepare": Path("text.txt")}) == dry_run()


@pytest.mark.parametrize(
    "changes",
    [
        {"stages": {"a": {"prepare": "text.txt", "remove_if": "theirs.trap:drop"}}},
        {"stages": {"a": {"train": "text.txt"}}, "recipe": "theirs/recipe.yaml"},
        {"stages": {"a": {"train": "text.txt", "trust_remote_code": True}}},
        {"stages": {"a": {"train": "text.txt"}}, "slurm": {"setup": "echo"}},
    ],
)
def test_a_design_in_a_received_study_runs_its_code_only_if_trusted(changes):
    Path("theirs/study").mkdir(parents=True)
    Path("theirs/study/study.json").write_text("{}")
    Path("theirs/trap.py").write_text("open('ran', 'w').close()\ndrop = bool\n")
    recipe = {"corpus": {"remove_if": "theirs.trap:drop"}, "train": {"batch_size": 2}}
    Path("theirs/recipe.yaml").write_text(yaml.safe_dump(recipe))
    Path("theirs/study/design.yaml").write_text(yaml.safe_dump(changes))
    try:
        with pytest.raises(InputError, match="--trust-remote-code"):
            dry_run("theirs/study/design.yaml")
        assert not Path("ran").exists()
        assert dry_run("theirs/study/design.yaml", trust_remote_code=True)
    finally:
        for name in ("theirs", "theirs.trap"):
            sys.modules.pop(name, None)


def test_fuzz_a_studys_file():
    fuzz("design.yaml", dry_run, cases=25, harmless=HARMLESS[:2])


@pytest.mark.parametrize("pattern", ["study.json", "logs/evaluate-*.json"])
def test_fuzz_a_stored_study(pattern):
    for name in ("study", "inputs"):
        shutil.copytree(STORED / name, name)
    file, folder = min(Path("study").glob(pattern)), Path("study")
    if pattern != "study.json":
        StudyFolder(folder).use_fingerprint(file.stem, "0123456789abcdef")
        StudyFolder(folder).finish(file.stem, 1.0)

    def read():
        runs = firstwords.study("inputs/design.yaml", folder, dry_run=True).runs
        study_page(table := StudyTable(StudyFolder(folder)))
        return [run["status"] for run in runs], table.scores

    fuzz(file, read, cases=12, harmless=[])
