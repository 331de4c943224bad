import inspect
import json
import subprocess
import sys
from typing import get_type_hints

import pytest
import yaml
from tiny import contents_of, signal_at, tiny_flags, train_tiny

import firstwords
from firstwords.api.corpus_options import CorpusOptions
from firstwords.cli import COMMANDS
from firstwords.pretraining.recipe import packaged_recipes, read_recipe
from firstwords.text.corpus.synthetic import write_language


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "firstwords", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--recipe" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "transformers"}


def test_the_demo_goes_from_chance_to_over_95(cli, tmp_path):
    outcome = cli("demo", "--out", tmp_path, "--json")
    document = json.loads(outcome.out)
    assert 35 < document["untrained"][0]["score"] < 65
    assert document["results"][0]["score"] > 95
    assert firstwords.load(tmp_path).architecture.window  # it is the default model
    again = cli("demo", "--out", tmp_path)
    assert "synthetic" in again.out
    assert "firstwords train" in again.out
    assert str(tmp_path / "report.html") in again.out


def test_a_demo_of_the_first_release_goes_on_with_its_own_recipe(cli, tmp_path, monkeypatch):
    corpus, _ = write_language(tmp_path / "language")
    for step in (2, 4):
        with monkeypatch.context() as patch:
            signal_at(patch, step)
            first = ["train", corpus, "--recipe", "demo"]
            stopped = cli(*(first if step == 2 else ["demo"]), "--out", tmp_path / "run")
        assert stopped.code > 128, stopped.err
    assert yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())["train"]["steps"] == 2000


def test_train_eval_and_score_print_their_json(cli, corpus, suite, tmp_path):
    command = ["train", corpus, "--out", tmp_path, "--words", "1k", "--eval", suite, "--limit", 2]
    trained = json.loads(cli(*command, *tiny_flags(), "--json").out)
    assert {"run", "steps", "tokens_seen", "train_seconds"} <= set(trained)
    assert 985 < trained["words_seen"] <= 1000
    assert {"task", "metric", "score", "items", "subsets"} <= set(trained["results"][0])
    evaluated = json.loads(cli("eval", tmp_path, suite, "--limit", 2, "--json").out)
    assert evaluated["results"] == trained["results"]
    scored = json.loads(cli("score", tmp_path, "--json", stdin="the dog\n\nruns .\n").out)
    assert scored == [row.to_dict() for row in firstwords.score(tmp_path, ["the dog", "runs ."])]
    table = cli("score", tmp_path, "--by", "word", stdin="the dog").out.splitlines()
    assert [line.split("\t")[:3:2] for line in table] == [
        ["item", "word"],
        ["1", "the"],
        ["1", "dog"],
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("missing.txt", "missing.txt does not exist"),
        ("--set train.batch_token=5", "Did you mean train.batch_tokens?"),
        ("--set train.lr=fast", "train.lr is 'fast'"),
        ("--set train.lr", "write KEY=VALUE"),
        ("--set objective.policy=80-10", "add up to 100"),
        ("--set data.max_length=500", "holds only 64 positions"),
        ("--set model.heads=5", "multiple of the 5 heads"),
        ("--set model.kind=ltgbert", "Did you mean ltg-bert?"),
        ("--set model.kind=nowhere:Model", "cannot be imported"),
        ("--set model.kind=gpt2", "Set objective.kind to causal"),
        ("--set objective.kind=hybrid", "causal input, which a roberta model cannot read"),
        ("--set tokenizer.style=baby-llama", "has no mask_token"),
        ("--set model=t5 --set objective=span-corruption", "has no sentinels"),
        ("--set data.min_words=50", "No text is left"),
        ("--recipe babybert", "Did you mean babyberta?"),
        ("--recipe ltg-bert --size smal", "Did you mean small?"),
        ("--recipe baby-llama", "has no teacher"),
        ("--recipe baby-llama --size laptop --teacher RUN", "which the teacher"),
        ("--recipe boot-bert --teacher RUN", "a loss of its own"),
        ("--init RUN --set model.width=64", "--init cannot change it"),
        ("--init RUN --tokenizer RUN", "keeps its model's tokenizer"),
        ("--init ./missing", "There is no folder"),
        ("--steps 5 --epochs 1", "only one of"),
        ("--eval missing-suite", "missing-suite was not found"),
        ("--device tpu", "--device is tpu"),
    ],
)
def test_wrong_input_gets_one_message_and_changes_nothing(
    cli, corpus, run, tmp_path, flags, message
):
    given = [run if flag == "RUN" else flag for flag in flags.split()]
    recipe = [] if "--recipe" in given else ["--recipe", "demo"]
    outcome = cli("train", corpus, "--out", tmp_path / "run", *recipe, *given)
    assert (outcome.code, outcome.out, outcome.err.count("Error:")) == (2, "", 1)
    assert message in outcome.err
    assert not list(tmp_path.iterdir())


def test_an_empty_corpus_is_refused(cli, tmp_path):
    (tmp_path / "empty.txt").touch()
    outcome = cli("train", tmp_path / "empty.txt", "--out", tmp_path / "run")
    assert (outcome.code, "is empty" in outcome.err) == (2, True)
    assert not (tmp_path / "run").exists()


def test_a_teacher_with_another_tokenizer_is_refused(corpus, run, tmp_path):
    other = train_tiny(corpus, tmp_path / "a", changes={"tokenizer.vocab_size": 300}, steps=0).run
    with pytest.raises(firstwords.InputError, match="another tokenizer"):
        train_tiny(corpus, tmp_path / "student", teachers=[run, other])


def test_a_folder_in_use_is_left_as_it_is(cli, corpus, run, tmp_path):
    (tmp_path / "notes.txt").write_text("other words")
    before = contents_of(run), contents_of(tmp_path)
    for text, out, steps, code, message in [
        (corpus, run, 30, 0, "is finished already"),
        (corpus, run, 31, 2, "train.steps is 30 there and 31 here"),
        (tmp_path, run, 30, 2, "the corpus's fingerprint"),
        (corpus, tmp_path, 30, 2, "holds other files"),
    ]:
        outcome = cli("train", text, "--out", out, "--steps", steps, *tiny_flags())
        assert (outcome.code, message in outcome.err) == (code, True)
    assert (contents_of(run), contents_of(tmp_path)) == before


def test_recipes_are_listed_with_counts_and_can_be_copied(cli, tmp_path):
    listing = cli("recipes").out
    assert "8,524,032  BabyBERTa" in listing
    for name in packaged_recipes():
        assert name in listing
        (tmp_path / "copy.yaml").write_text(cli("recipes", name).out)
        assert read_recipe(tmp_path / "copy.yaml") == read_recipe(name)


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"demo", "recipes", "studies"}))
def test_flags_that_are_passed_on_are_arguments_of_the_verb_with_its_defaults(name):
    command = COMMANDS[name]
    code = inspect.unwrap(command).__code__
    handled = code.co_varnames[: code.co_argcount]
    defaults = {
        key: False if kind is bool else None for key, kind in get_type_hints(CorpusOptions).items()
    }
    if name not in ("prepare", "train"):
        defaults.clear()
    verb = inspect.signature(getattr(firstwords, command.__name__))
    defaults |= {key: parameter.default for key, parameter in verb.parameters.items()}
    flags = {
        k: p.default for k, p in inspect.signature(command).parameters.items() if k not in handled
    }
    assert flags.items() <= defaults.items()
