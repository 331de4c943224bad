"""What a report tells a newcomer: chance, margins, the model, advice, and what to cite."""

import json
import re

import pandas
import pytest
from tiny import train_tiny, write_jsonl

import firstwords
from firstwords.core.downloads.catalogue import DATA_SETS
from firstwords.core.settings import dump, flatten
from firstwords.pretraining.recipe import RECIPE_FOLDER, read_recipe, resolve
from firstwords.reports import citations
from firstwords.reports.overview import advice
from firstwords.reports.run_page import run_page

CAUSAL, MASKED = {"objective.kind": "causal"}, {"objective.kind": "masked"}


def sections_of(run):
    page, _ = run_page(run)
    assert not page.omissions
    return {section.title: section for section in page.sections}


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    """The default model, on a suite with two candidates in one subset and four in the other."""
    folder = tmp_path_factory.mktemp("overview")
    right, wrong = "the dog sleeps here .", ["dog the .", "the the dog dog here sleeps .", "here"]
    rows = [{"subset": "two", "good": f"{n} {right}", "bad": wrong[0]} for n in range(6)]
    four = dict(zip(["bad", "bad2", "bad3"], wrong, strict=True))
    rows += [{"subset": "four", "good": f"{n} {right}", **four} for n in range(12)]
    suite = write_jsonl(folder / "zorro.jsonl", rows)
    changes = {"train.compile": False, "train.log_steps": 2, "objective.rivals": 50}
    how = {"size": "tiny", "steps": 4, "threads": 1, "set": changes}
    return firstwords.train(corpus, folder / "run", eval=suite, **how)


def test_chance_follows_the_number_of_candidates(run):
    (result,) = run.results
    assert {part["name"]: part["chance"] for part in result.breakdown} == {"two": 50, "four": 25}
    assert result.details["chance"] == 37.5
    sections = sections_of(run.run)
    assert "guessing gets 37.5, and the model is below that" in sections["Results"].notes[0]

    (axes,) = sections["By phenomenon"].figures[0]._drawn.axes
    assert list(axes.lines[-1].get_xdata()) == [50, 50, 25, 25]
    bars = [tuple(ends[:, 0]) for ends in axes.collections[0].get_segments()]
    assert bars == [pytest.approx(part["interval"]) for part in result.breakdown]


def test_the_worst_items_are_ranked_by_their_margin_to_the_best_wrong_text(run):
    rows = run.results[0].to_frame()
    margins = rows.good_logprob - rows.filter(regex=r"bad\d*_logprob").max(axis=1)
    header, *cells = sections_of(run.run)["Worst items"].tables[0].cells
    assert header[-1] == "margin on zorro"
    assert "The margin is" in sections_of(run.run)["Worst items"].notes[0]
    assert [row[-1] for row in cells] == [f"{margin:.1f}" for margin in sorted(margins)[:10]]


def test_a_sampled_training_loss_is_named_so(run, corpus, tmp_path):
    def captions(folder):
        return " ".join(f.caption for f in sections_of(folder)["Learning curves"].figures)

    assert "Sampled training loss" in captions(run.run)
    plain = train_tiny(corpus, tmp_path, changes={"train.log_steps": 1}, steps=2)
    assert "Training loss" in captions(plain.run)


def test_a_causal_model_is_described_and_writes_what_generate_does(run):
    section = sections_of(run.run)["The model"]
    assert f"sprint, 2 layers of width 96, {run.parameters:,} parameters" in section.notes[0]
    assert "more time would help" in section.notes[1]
    _, (prompt, written), *others = section.tables[0].cells
    assert len(others) == 4 and 0 < len(written.split()) <= 10
    # Its first sample has the generator that `generate` gives to its own first.
    assert firstwords.generate(run.run, prompt, max_words=10)[0]["continuation"] == written


def test_a_masked_model_fills_in_what_the_pipeline_does(corpus, tmp_path):
    from transformers import pipeline

    done = train_tiny(corpus, tmp_path, steps=10)
    fill = pipeline("fill-mask", str(done.run / "model"), top_k=3)
    _, *rows = sections_of(done.run)["The model"].tables[0].cells
    assert len(rows) == 5
    for sentence, _, guesses in rows:
        found = fill(re.sub(" ?___", fill.tokenizer.mask_token, sentence))
        assert guesses == " | ".join(each["token_str"].strip() for each in found)


@pytest.mark.parametrize(
    ("epochs", "losses", "recipe", "expected"),
    [
        (0.4, [5, 4], CAUSAL, "read 40% of its text"),
        (2, [5, 4], CAUSAL, "More time or more text"),
        (2, [5, 4, 4.01], CAUSAL, "More time or more text"),
        (8, [5, 4], CAUSAL, "Further passes add little"),
        (8, [5, 4], MASKED, "More time or more text"),
        (30, [5, 4], MASKED, "More time or more text"),
        (30, [5, 4], {**MASKED, "model.kind": "sprint"}, "Further passes add little"),
        (8, [5, 4, 4.5], MASKED, "after 1 words, and has since risen by 0.50. The model has begun"),
        (0.5, [5, 4, 4.5], CAUSAL, "No text was repeated"),
    ],
)
def test_advice(epochs, losses, recipe, expected):
    assert expected in advice(epochs, list(enumerate(losses)), recipe)


def test_only_what_was_used_is_cited(run):
    firstwords.report(run.run)
    cited = pandas.read_csv(run.run / "report/citations.csv").set_index("for").cite
    assert {"Muon", "Sampled softmax", "zorro"} <= set(cited.index)
    assert cited["zorro"] == DATA_SETS["zorro"].credit
    assert not {"LAMB", "Unmasking removal", "Pseudo-log-likelihood", "blimp"} & set(cited.index)


def test_a_named_corpus_is_cited_by_its_files(corpus, tmp_path):
    (tmp_path / "aochildes.txt").write_bytes(corpus.read_bytes())
    done = train_tiny(tmp_path / "aochildes.txt", tmp_path / "run", steps=0)
    assert "MacWhinney" in json.dumps(sections_of(done.run)["What to cite"].tables[0].cells)


def test_each_citation_hangs_on_a_real_key():
    names = (file.stem for file in RECIPE_FOLDER.glob("*.yaml") if file.stem != "continual")
    keys = {key for name in names for key in flatten(dump(resolve(read_recipe(name))))}
    assert {key for key, _ in citations.METHODS} | set(citations.SETTINGS) <= keys | {
        "task.crf",
        "task.head",
    }
