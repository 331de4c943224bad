"""Regions, contrasts and SyntaxGym's suites."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from experiments import MISMATCH, REGIONS, long, sentences, syntaxgym, wide, write_csv
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tiny import assert_resamplable

import firstwords
from firstwords import InputError

PIECES = [
    "",
    " ",
    "the dog",
    "dog ",
    ", the cat",
    "'s",
    "n't",
    "did",
    '"',
    "é",
    "e\u0301",
    "我",
    ".",
]


@pytest.fixture(scope="module")
def model(causal_run):
    return firstwords.load(causal_run)


def by_difference(model, regions, number):
    """A region's surprisal, from two sentence scores."""
    before, through = (" ".join(filter(None, regions[:n])) for n in (number - 1, number))
    return sum(
        s * firstwords.score(model, t)[0].logprob for s, t in [(1, before), (-1, through)] if t
    )


def effects(model):
    verbs = {(i, c): by_difference(model, regions, 3) for i, c, regions in sentences()}
    return np.array([verbs[i, "one_many"] - verbs[i, "one_one"] for i in range(1, 8)])


@pytest.mark.parametrize("layout", ["wide", "long", "json"])
def test_each_layout_gives_each_region_its_surprisal(model, tmp_path, layout):
    file = tmp_path / ("a.json" if layout == "json" else "a.csv")
    {"wide": wide, "long": long, "json": lambda path: syntaxgym(path, [])}[layout](file)
    rows = firstwords.score(model, file, by="region")
    expected = [
        (
            str(item),
            condition,
            name,
            text,
            pytest.approx(by_difference(model, regions, n), abs=1e-4),
        )
        for item, condition, regions in sentences()
        for n, (name, text) in enumerate(zip(REGIONS, regions, strict=True), 1)
    ]
    assert [(r.item, r.condition, r.region, r.text, r.surprisal) for r in rows] == expected
    assert (rows[0].surprisal, rows[0].tokens) == (0, 0)


def test_a_comma_or_a_clitic_is_joined_as_in_writing(model):
    row = {"a": "the dog", "b": "'s cat", "c": "", "d": ", today", "e": " ."}
    rows = firstwords.score(model, [row], by="region")
    (whole,) = firstwords.score(model, "the dog's cat, today .")
    assert sum(row.surprisal for row in rows) == pytest.approx(-whole.logprob)
    assert sum(row.tokens for row in rows) == whole.tokens
    (last,) = firstwords.score(model, ", today", prefix="the dog's cat")
    assert rows[3].surprisal == pytest.approx(-last.logprob, abs=1e-4)


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6), st.booleans())
def test_any_regions_share_out_all_their_sentences_tokens(model, pieces, has_prefix):
    pieces, prefix = [*pieces, "here"], "the cat sleeps" if has_prefix else None
    row = {f"r{n}": piece for n, piece in enumerate(pieces)}
    rows = firstwords.score(model, [row], by="region", regions=list(row), prefix=prefix)
    assert all(row.surprisal == row.tokens == 0 for row in rows if not row.text)
    assert rows[-1].tokens > 0
    assert [row.text for row in rows] == [piece.strip() for piece in pieces]


def test_named_regions_leave_the_other_columns_as_they_are(model, cli, causal_run, tmp_path):
    rows = [
        ["list", "item", "prefix", "a", "gap", "b"],
        ["x", 4, "today", "the dog", "no", "sleeps"],
    ]
    file = write_csv(tmp_path / "a.csv", rows)
    with pytest.raises(InputError, match=r"not clear which columns .* --regions"):
        firstwords.score(model, file, by="region")
    _, verb = json.loads(
        cli("score", causal_run, file, "--by=region", "--regions=a,b", "--json").out
    )
    (alone,) = firstwords.score(model, "sleeps", prefix="today the dog")
    assert verb == {
        **{"item": "4", "condition": "", "position": 2, "region": "b", "text": "sleeps"},
        **{"tokens": alone.tokens, "surprisal": pytest.approx(-alone.logprob, abs=1e-4)},
        **{"list": "x", "gap": "no", "prefix": "today"},
    }


@pytest.mark.parametrize(("column", "at"), [("critical_position", 3), ("disambPosition_0idx", 2)])
def test_a_critical_word_divides_its_sentence(model, column, at):
    row = {"item": 1, "condition": "a", "Sentence": "the dog sleeps here", column: at}
    rows = firstwords.score(model, [row], by="region")
    assert [row.text for row in rows] == ["the dog", "sleeps", "here", "", ""]
    assert rows[1].surprisal == firstwords.score(model, row["Sentence"], by="word")[2].surprisal


def test_a_contrast_has_each_items_value_and_the_t_interval(model, tmp_path):
    contrasts = {"mismatch": MISMATCH, "holds": f"{MISMATCH} > 0"}
    effect, holds = firstwords.evaluate(model, wide(tmp_path / "a.csv"), contrast=contrasts).results
    values = effects(model)
    assert [row["effect"] for row in effect.rows] == pytest.approx(values, abs=1e-4)
    assert (effect.task, effect.metric, effect.items) == ("a-mismatch", "effect", 7)
    assert effect.score == pytest.approx(values.mean(), abs=1e-4)
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    assert effect.interval == pytest.approx(tuple(interval), abs=1e-3)
    assert (holds.metric, holds.score) == ("accuracy", pytest.approx(100 * (values > 0).mean()))
    verbs = [by_difference(model, regions, 3) for _, c, regions in sentences() if c == "many_one"]
    (mean,) = (part for part in effect.breakdown if part["name"] == "many_one: verb")
    assert mean["score"] == pytest.approx(np.mean(verbs), abs=1e-4)
    for result in (effect, holds):
        assert_resamplable(result)


def test_a_contrast_is_saved_with_its_plot_and_can_be_compared(cli, causal_run, tmp_path):
    file, flag = wide(tmp_path / "a.csv"), f"--contrast=mismatch={MISMATCH}"
    for name, model in {"early": causal_run / "milestones/chck_1K", "late": causal_run}.items():
        outcome = cli("eval", model, file, flag, "--by", "region", "--out", tmp_path / name)
        assert "one_many: verb" in outcome.out
    assert "many_many" in (tmp_path / "late/a-mismatch-causal.svg").read_text()
    (row,) = firstwords.compare(tmp_path / "late", tmp_path / "early").comparisons
    a, b = (effects(firstwords.load(m)) for m in (causal_run, causal_run / "milestones/chck_1K"))
    assert row.difference == pytest.approx((a - b).mean(), abs=1e-4)
    assert row.interval == pytest.approx(
        tuple(stats.ttest_rel(a, b).confidence_interval()), rel=0.1
    )
    cli("eval", causal_run, file, "--contrast=mismatch=(4;%one_one%)", "--out", tmp_path / "other")
    with pytest.raises(InputError, match="Not the same test"):
        firstwords.compare(tmp_path / "late", tmp_path / "other")


def test_syntaxgym_suites_are_subsets_and_their_numbers_are_bits(model, tmp_path):
    bits = effects(model) / math.log(2)
    middle = float(np.sort(bits)[2:4].mean())
    syntaxgym(tmp_path / "gym/json/first.json", [f"{MISMATCH} > {middle}"])
    syntaxgym(tmp_path / "gym/json/second.json", [f"[{MISMATCH}] < {middle}", "(1;%one_one%) = 99"])
    write_csv(tmp_path / "gym/published.csv", [["suite", "correct"], ["first", "True"]])
    (result,) = firstwords.evaluate(model, tmp_path / "gym").results
    assert result.subsets == pytest.approx({"first": 400 / 7, "second": 300 / 7})
    assert (result.metric, result.score) == ("accuracy", pytest.approx(50))
    assert [row["correct"] for row in result.rows[:7]] == (bits > middle).tolist()
    assert result.warnings == ["second also predicts an equality, which is not counted"]
    assert_resamplable(result)
    (from_csv,) = firstwords.evaluate(model, long(tmp_path / "gym/csv/first.csv"), limit=4).results
    assert from_csv.rows == result.rows[:4]


def test_predictions_are_tested_on_the_tokens_that_syntaxgym_gives_a_model(model, tmp_path):
    file = syntaxgym(tmp_path / "a.json", [f"{MISMATCH} > 0"])
    file.write_text(file.read_text().replace('"here"', '", here"'))

    def means(result):
        return [part["score"] for part in result.breakdown if part.get("condition") == "one_one"]

    predicted, contrasted = firstwords.evaluate(
        model, file, contrast=f"x={MISMATCH}", limit=1
    ).results
    for result, ending in [(predicted, " , here"), (contrasted, ", here")]:
        (whole,) = firstwords.score(model, f"the dog sleeps{ending}")
        assert sum(means(result)) == pytest.approx(-whole.logprob, abs=1e-4)
    (bare,) = firstwords.evaluate(replace(model, expects_start_token=False), file, limit=1).results
    (rest,) = firstwords.score(model, "dog sleeps , here", prefix="the", start_token=False)
    assert (bare.start_token, sum(means(bare))) == (False, pytest.approx(-rest.logprob, abs=1e-4))


def test_a_suites_metric_combines_the_tokens_of_a_region(model, tmp_path):
    file = syntaxgym(tmp_path / "a.json", [], "mean")
    (result,) = firstwords.evaluate(model, file, contrast="subject=(2;%one_one%)").results
    region = firstwords.score(model, file, by="region")[1]
    assert region.tokens > 1
    assert result.rows[0]["effect"] == pytest.approx(region.surprisal / region.tokens)


@pytest.mark.parametrize(
    ("contrast", "change", "message"),
    [
        ("x=(verb;%one_on%)", None, "condition one_on, which .* lacks. Did you mean one_one"),
        ("x=(noun;%one_one%)", None, "region noun, which item 1 lacks .*: 1 intro, 2 subject"),
        ("x=(5;%one_one%)", None, "region 5, which item 1 lacks"),
        (
            "x=(3;%one_one%)",
            ("\n3,one_one", "\n8,one_one"),
            "Item 3 of .* lacks the condition one_one",
        ),
        (
            "x=(3;%one_one%)",
            ("\n3,one_one", "\n2,one_one"),
            "line 10: item 2 has the condition one_one twice",
        ),
        ("x=(3;%one_one%)", ("item,", "id,"), "has no column item"),
        ("(3;%one_one%)", None, "needs a name"),
        (["x=(3;%one_one%)", "X=(2;%one_one%)"], None, "Two contrasts have one name"),
        (None, None, "Regions need --contrast"),
    ],
)
def test_a_fault_is_named_before_the_model_is_opened(tmp_path, contrast, change, message):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    file = wide(tmp_path / "a.csv")
    file.write_text(file.read_text().replace(*change or ("", "")))
    with pytest.raises(InputError, match=message):
        firstwords.evaluate(tmp_path / "model", file, contrast=contrast)


def test_options_that_regions_cannot_use_are_refused(model, suite, tmp_path):
    with pytest.raises(InputError, match="--contrast is for a table of regions"):
        firstwords.evaluate(model, suite, contrast="x=(1;%a%)")
    with pytest.raises(InputError, match="has regions, but no predictions"):
        firstwords.evaluate(model, long(tmp_path / "a.csv"))
    with pytest.raises(InputError, match="--rewrite changes whole sentences"):
        firstwords.evaluate(
            model, tmp_path / "a.csv", contrast="x=(1;%one_one%)", rewrite="reverse"
        )
    with pytest.raises(InputError, match="Regions come in a table"):
        firstwords.score(model, "the dog", by="region")
    twice = [{"item": 1, "region": "a", "text": "the"}] * 2
    with pytest.raises(InputError, match="Item 2: this item has the region a twice"):
        firstwords.score(model, twice, by="region")
