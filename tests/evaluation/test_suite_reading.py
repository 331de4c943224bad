"""Suites are read as their authors meant them or refused, and the user is told how."""

import errno
import json
import shutil

import numpy as np
import pandas
import pytest
from fuzzing import fuzz
from tiny import sentences, tiny_learner, write_jsonl

import firstwords
from firstwords import InputError
from firstwords.core.runs import Run
from firstwords.evaluation.suites.reading import COVARIATES, EYE_TRACKING, SELF_PACED
from firstwords.evaluation.suites.suite import SuiteOptions
from firstwords.evaluation.suites.suite_files import read_suite

PAIRS = "good,bad\nthe dog runs,the dog run\nwe run,we runs\n"
LINES = "the dog run .\nthe dog runs .\nwe runs today .\nwe run today .\n"
PROSE = (
    "It had rained all night.\nNobody in the village slept well.\n"
    "By morning the bridge was gone.\nA boy ran to fetch the ferryman.\n"
)


@pytest.fixture(scope="module")
def model():
    return tiny_learner("gpt2").model


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
        return path

    return write


def result_of(model, path, **options):
    return firstwords.evaluate(model, path, **options).results[0]


def subsets_of(path):
    return [choice.subset for choice in read_suite(path, SuiteOptions()).choices]


def good_and_bad(model):
    scores = firstwords.score(model, ["the dog runs", "the dog run"])
    return [row.text for row in sorted(scores, key=lambda row: -row.logprob)]


def test_text_that_is_no_minimal_pairs_is_refused(write, suite):
    real = sorted(suite.iterdir())[0]
    pairs = [c.candidates for c in read_suite(real, SuiteOptions()).choices]
    lines = [each.text for good, bad in pairs for each in (bad, good)]
    assert len(subsets_of(write("pairs.txt", "\n".join(lines)))) == len(pairs)
    one_template = [f"the children saw the {n * 7919 % 1000} birds today ." for n in range(200)]
    out_of_step = ["Agreement", *lines, "The end"]
    for text in (PROSE, *map("\n".join, (sentences()[:200], one_template, out_of_step))):
        with pytest.raises(InputError, match="are no minimal pair"):
            subsets_of(write("any.txt", text))


def test_a_folders_files_are_told_by_their_contents(write, tmp_path, capsys):
    for name in ("licensed_npi.csv", "sources.csv", "readme_items.csv"):
        write(name, PAIRS)
    write("license-npi.txt", LINES)
    write("LICENSE.txt", PROSE)
    write("info.json", '{"version": 1}')
    write("old/draft.csv", PAIRS)
    assert {*subsets_of(tmp_path)} == {"licensed_npi", "sources", "readme_items", "license-npi"}
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("8 items in 4 subsets. Passed over: LICENSE.txt, info.json, old.")


def test_results_that_were_saved_in_a_suites_folder_are_no_items(model, write, tmp_path):
    write("own.csv", PAIRS)
    first, again = (result_of(model, tmp_path, out=tmp_path) for _ in range(2))
    assert first == again


def test_files_of_one_name_are_not_merged(write, tmp_path):
    write("a/items.csv", PAIRS), write("b/items.csv", PAIRS)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert subsets_of(tmp_path) == ["a/items", "a/items", "b/items", "b/items"]
    write("a/items.tsv", PAIRS.replace(",", "\t"))
    with pytest.raises(InputError, match="would be scored as one subset"):
        subsets_of(tmp_path)


@pytest.mark.parametrize("column", ["condition", "phenomenon", "item"])
def test_a_label_is_the_same_however_it_is_spelled(model, write, column, capsys):
    good, bad = good_and_bad(model)

    def result(odd):
        rows = [f"{odd},{bad},{good}", *[f"à côté,{good},{bad}"] * 9]
        return result_of(model, write("a.csv", "\n".join([f"{column},good,bad", *rows])))

    clean = result("à côté")
    assert clean.score == pytest.approx(90)
    for odd in ("À côté", "a\u0300 co\u0302te\u0301", " à\u00a0 côté\u200b", "à côté."):
        found = result(odd)
        assert (found.score, found.interval) == (clean.score, clean.interval)
        assert found.breakdown == clean.breakdown
        assert "as 'à côté'" in capsys.readouterr().err
    with pytest.raises(InputError, match=f"line 2: {column} is empty"):
        result("")


def test_a_misspelt_subset_is_pointed_out(model, write):
    rows = ["condition,good,bad", *["near,we run,we runs"] * 9, "naer,we run,we runs"]
    assert "'naer' has 1 item" in str(firstwords.evaluate(model, write("a.csv", "\n".join(rows))))


def test_a_linguists_star_is_pointed_out(model, write):
    assert not result_of(model, write("a.csv", PAIRS)).warnings
    (warning,) = result_of(model, write("a.csv", PAIRS.replace(",we", ",*we"))).warnings
    assert "a text starts with *" in warning


def test_decomposed_accents_and_odd_spaces_change_no_suite(write):
    times = SUITE_FILES["times.csv"].replace("tree", "café")
    for name, clean, odd in [
        ("times.csv", times, times.replace("é", "e\u0301")),
        ("pairs.txt", LINES, LINES.replace("we runs today .", "we\u00a0runs\u00a0today\u00a0.")),
    ]:
        first, second = (read_suite(write(name, each), SuiteOptions()) for each in (clean, odd))
        assert first.fingerprint == second.fingerprint


def test_phenomena_that_cross_subsets_get_their_own_rows(model, write):
    good, bad = good_and_bad(model)
    rows = [f"{c},right,{good},{bad}\n{c},wrong,{bad},{good}" for c in ("near", "far")]
    result = result_of(model, write("a.csv", "\n".join(["condition,phenomenon,good,bad", *rows])))
    assert (result.score, result.phenomena) == (50, {"right": 100, "wrong": 0})


def test_further_wrong_texts_are_candidates_too(model, write):
    scores = firstwords.score(model, ["we run", "the dog runs", "dogs run today", "the cat"])
    best, second, third, last = (row.text for row in sorted(scores, key=lambda r: -r.logprob))
    rows = f"{second},{third},{last},{best}\n{second},{third},,{last}\n"
    assert result_of(model, write("a.csv", "good,bad,bad2,Bad 3\n" + rows)).score == 50
    own = write("b.csv", "word,w1,w2,w3\n" + rows)
    assert result_of(model, own, good="word", bad="w1,w2,w3").score == 50
    assert result_of(model, own, good="word", bad=["w1"]).score == 100


def test_the_flags_name_the_columns_and_one_line_says_so(run, cli, write, tmp_path):
    file = write("a.csv", "Title\n\nitem,list,right,w1,w2\n1,A,we run,we runs,us run\n")
    outcome = cli(
        "eval", run, file, "--good=right", "--bad=w1", "--bad=w2", "--out", tmp_path / "o"
    )
    assert [line for line in outcome.err.splitlines() if line.startswith("Read")] == [
        f"Read {file} as minimal pairs: columns right, w1, w2, item, but not list; 1 item."
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("good,grammatical,bad\na,b,c", {}, "has good and grammatical. Choose with --good"),
        ("good,good2,bad\na,b,c", {}, "Choose one with --good"),
        ("good,bad,unacceptable\na,b,c", {}, "Choose with --bad"),
        (PAIRS, {"bad": "good"}, "name a column of .* twice"),
        (PAIRS, {"good": "good", "bad": "bda"}, "no column bda"),
        (PAIRS, {"good": "god"}, "--good is for a table that has this column"),
        (PAIRS, {"measure": "rt"}, "--measure is for a table of reading times"),
        (PAIRS, {"spillover": 1}, "--spillover is for"),
        (PAIRS, {"contexts": "a.txt"}, "--contexts is for age of acquisition"),
        ("prompt,solution0,solution1,solution2,solution3,label\np,a,b,,d,2", {}, "is empty"),
        ("item,position,word,rt,reading_time\n1,1,a,2,3", {}, "Choose with --measure"),
    ],
)
def test_nothing_is_ignored(model, write, content, options, message):
    with pytest.raises(InputError, match=message):
        firstwords.evaluate(model, write("a.csv", content), **options)


def test_an_option_needs_only_one_suite_that_uses_it(model, write, tmp_path):
    pandas.read_csv(text := write("a.csv", PAIRS)).to_excel(book := tmp_path / "b.xlsx")
    assert len(firstwords.evaluate(model, [text, book], encoding="cp1252").results) == 2
    assert result_of(model, book, encoding="UTF8").items == 2
    with pytest.raises(InputError, match="--encoding is for a text file"):
        firstwords.evaluate(model, book, encoding="cp1252")


@pytest.mark.parametrize("reason", [errno.EROFS, errno.ENOSPC])
def test_scores_are_printed_when_they_cannot_be_saved(run, cli, write, monkeypatch, reason):
    files = write("a.csv", PAIRS), write("b.txt", LINES)
    copy = shutil.copytree(run, files[0].parent / "run")

    def fail(*_):
        raise OSError(reason, "The disk refuses")

    monkeypatch.setattr("os.fsync", fail)
    for flags, code in [((), 0), (("--out", copy / "elsewhere"), 1)]:
        outcome = cli("eval", copy, *files, "--json", *flags)
        assert [result["items"] for result in json.loads(outcome.out)["results"]] == [2, 2]
        assert outcome.code == code
        assert f"could not be saved in {copy}" in outcome.err


def times_table():
    rng, words = np.random.default_rng(0), ["the", "dog", "runs", "near", "the", "tree"] * 6
    columns = {
        name: rng.integers(100, 400, 36) for name in (*EYE_TRACKING, SELF_PACED, *COVARIATES)
    }
    return pandas.DataFrame({"item": "we saw", "position": range(36), "word": words, **columns})


SUITE_FILES = {
    "pairs.csv": "item,condition,prefix,good,bad,bad2\n1,a,we,run,runs,ran\n1,b,,he is,he am,\n",
    "zorro.txt": LINES,
    "blimp.jsonl": [{"sentence_good": "a", "sentence_bad": "b", "UID": "u", "phenomenon": "p"}],
    "comps.jsonl": [{"prefix_acceptable": "a", "prefix_unacceptable": "b", "property_phrase": "c"}],
    "ewok.jsonl": [{"Context1": "a", "Context2": "b", "Target1": "c", "Domain": "d"}],
    "entities.jsonl": [{"input_prefix": "it has ", "numops": 1, "options": ["a key", "a map"]}],
    "piqa.jsonl": [{"prompt": "a", "solution0": "b", "solution1": "c", "label": 1}],
    "wugs.jsonl": [{"sentences": f"wugs {n}\twugen", "ratio": n / 4, "item": n} for n in range(4)],
    "reading.csv": times_table().to_csv(),
    "times.csv": times_table()
    .rename(columns={SELF_PACED: "rt", "length": "log_frequency"})[
        ["item", "position", "word", "rt", "log_frequency"]
    ]
    .to_csv(index=False),
}


@pytest.mark.parametrize("name", SUITE_FILES)
def test_fuzz_suite_files(model, write, tmp_path, name):
    content = SUITE_FILES[name]
    file = (
        write(name, content) if isinstance(content, str) else write_jsonl(tmp_path / name, content)
    )

    def read():
        result = result_of(model, file)
        assert np.isfinite([result.score, *(result.interval or ())]).all()
        return result.score, result.items_fingerprint

    fuzz(file, read, cases=25)


@pytest.mark.parametrize("name", ["norms.csv", "cdi_childes.json"])
def test_fuzz_norms_and_contexts(write, tmp_path, name):
    for number in range(1, 5):
        (tmp_path / "milestones" / f"chck_{number}K").mkdir(parents=True)
    months = range(16, 31)
    norms = f"word,{','.join(map(str, months))}\ndog,{','.join(str(m / 40) for m in months)}\n"
    file = write("norms.csv", norms)
    write("cdi_childes.json", json.dumps({"dog": [{"context": "near the"}, "a big"]}))
    fuzz(tmp_path / name, lambda: read_suite(file, SuiteOptions(), Run(tmp_path)).fingerprint)
