"""Results are known by their content: when they are saved, grouped into seeds and paired."""

import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest
from fuzzing import fuzz
from scipy import stats
from stored_results import as_released, classified, saved

import firstwords
from firstwords import InputError
from firstwords.results.result_files import save_result

GOLD = [0, 1] * 30


def summaries(folder):
    return sorted(path.name for path in folder.glob("*.json"))


def only_row(a, b, **options):
    (row,) = firstwords.compare(a, b, **options).comparisons
    return row


OTHERS = {
    "model": {"model": 2},
    "items": {"texts": "other"},
    "gold": {"gold": [1, 0] * 30},
    "metric": {"metric": "mcc"},
}


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("other", OTHERS)
def test_a_result_replaces_only_itself(other, is_released, tmp_path, capsys):
    first = saved(tmp_path, released=is_released)
    before = first.read_bytes(), first.with_suffix(".csv").read_bytes()
    second = saved(tmp_path, **OTHERS[other])
    assert "test-fine-tuned-2.json" in capsys.readouterr().err
    assert (first.read_bytes(), first.with_suffix(".csv").read_bytes()) == before
    assert (saved(tmp_path), saved(tmp_path, **OTHERS[other])) == (first, second)
    assert summaries(tmp_path) == ["test-fine-tuned-2.json", "test-fine-tuned.json"]
    assert len(list(tmp_path.iterdir())) == 6


def test_a_users_file_keeps_its_name_and_a_damaged_result_does_not(tmp_path):
    (own := tmp_path / "a" / "test-fine-tuned.csv").parent.mkdir()
    own.write_text("my,notes\n")
    assert saved(own.parent).name == "test-fine-tuned-2.json"
    assert own.read_text() == "my,notes\n"
    (damaged := saved(tmp_path / "b")).write_text("{")
    assert saved(tmp_path / "b") == damaged


def test_more_seeds_replace_fewer_and_are_counted_once(tmp_path):
    saved(tmp_path / "all", model=[1, 2])
    saved(tmp_path / "all", model=[1, 2, 3])
    assert summaries(tmp_path / "all") == ["test-fine-tuned.json"]
    saved(tmp_path / "one", model=2)
    saved(tmp_path / "more", model=4)
    assert only_row(tmp_path / "*", tmp_path / "one").seeds == (4, 1)


def test_two_files_of_one_name_are_both_kept_and_paired_by_content(run, tmp_path, cli):
    sentences = ["the dog runs .", "the dogs run .", "a cat sleeps .", "the girl likes the box ."]
    for name, count in (("exp1", 3), ("exp2", 4)):
        (tmp_path / name).mkdir()
        lines = [f"{each},{' '.join(each.split()[::-1])}\n" for each in sentences[:count]]
        (tmp_path / name / "items.csv").write_text("".join(["good,bad\n", *lines]))
    for out, order in (("a", ("exp1", "exp2", "exp1")), ("b", ("exp2", "exp1"))):
        for name in order:
            assert not cli("eval", run, tmp_path / name / "items.csv", "--out", tmp_path / out).code
        assert summaries(tmp_path / out) == ["items-pll-2.json", "items-pll.json"]
    result = firstwords.compare(tmp_path / "a", tmp_path / "b")
    assert [(row.task, row.difference) for row in result.comparisons] == [
        ("items-pll (1)", 0),
        ("items-pll (2)", 0),
    ]
    assert f"items-pll.json against {tmp_path / 'b' / 'items-pll-2.json'}" in result.notes[0]


def test_two_models_in_one_folder_are_not_seeds(tmp_path):
    first, second = saved(tmp_path, model=1), saved(tmp_path, model=2)
    with pytest.raises(InputError, match=r"several results.*fine-tuned.json, test-fine-tuned-2"):
        firstwords.compare(tmp_path, first)
    assert only_row(first, second).seeds == (1, 1)
    assert only_row(tmp_path / "test-*", second).seeds == (2, 1)


@pytest.mark.parametrize("released", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"gold": [1, 0, *GOLD[2:]]}, "the right answers differ, in 2 of 60 items"),
        ({"gold": GOLD * 2}, "60 items against 120"),
        ({"texts": "other"}, "the items differ"),
        ({"metric": "mcc"}, "the metric is accuracy against mcc"),
        ({"subsets": [n // 10 for n in range(60)]}, "the subsets differ"),
    ],
)
def test_another_test_is_refused_by_name(change, named, released, tmp_path):
    saved(tmp_path / "a", released=released[0])
    saved(tmp_path / "b", released=released[1], **change)
    with pytest.raises(InputError, match=f"Not the same test: {named}"):
        firstwords.compare(tmp_path / "a", tmp_path / "b")
    with pytest.raises(InputError, match=f"Not the same test: {named}"):
        firstwords.compare([tmp_path / "a", tmp_path / "b"], tmp_path / "a")


def test_a_lost_npz_hides_no_difference_between_tests(tmp_path):
    saved(tmp_path / "a", released=True).with_suffix(".npz").unlink()
    with pytest.raises(InputError, match="60 items against 140"):
        firstwords.compare(tmp_path / "a", saved(tmp_path / "b", gold=[0, 1] * 70))


def test_classes_in_another_order_are_the_same_test_unless_f1_is_of_another_class(tmp_path):
    def both(metric):
        return [saved(tmp_path / f"{metric}{f}", metric=metric, flipped=f) for f in (False, True)]

    row = only_row(*both("mcc"))
    assert (row.difference, row.p) == (pytest.approx(0), 1)
    with pytest.raises(InputError, match="the class whose F1"):
        firstwords.compare(*both("f1"))


def test_other_settings_are_named_in_text_and_json(run, suite, tmp_path, cli):
    firstwords.evaluate(run, suite, limit=2, out=tmp_path / "a")
    firstwords.evaluate(run, suite, limit=2, out=tmp_path / "b", method="holistic", temperature=2)
    text = cli("compare", tmp_path / "a", tmp_path / "b").out
    note = json.loads(cli("compare", tmp_path / "a", tmp_path / "b", "--json").out)["notes"][0]
    assert note in text
    assert "method pll against holistic" in note and "temperature 1 against 2" in note


def test_a_result_without_a_partner_is_named_and_a_renamed_test_is_paired(tmp_path):
    saved(tmp_path / "a")
    alone = saved(tmp_path / "a", task="more", texts="other")
    saved(tmp_path / "b", task="renamed", model=2)
    result = firstwords.compare(tmp_path / "a", tmp_path / "b")
    assert [row.task for row in result.comparisons] == ["test"]
    assert "renamed-fine-tuned.json" in result.notes[0]
    assert result.notes[1].startswith(f"{alone} is left out")


@pytest.mark.parametrize("is_released", [False, True])
def test_copies_of_one_run_are_not_seeds(is_released, tmp_path):
    saved(tmp_path / "a0", released=is_released)
    shutil.copytree(tmp_path / "a0", tmp_path / "a1")
    saved(tmp_path / "a2")
    saved(tmp_path / "a3", model=2)
    (tmp_path / "a0.log").write_text("a log")
    result = firstwords.compare(tmp_path / "a*", saved(tmp_path / "b", model=3))
    assert result.comparisons[0].seeds == (2, 1)
    assert sum("is no seed" in note for note in result.notes) == 2


@pytest.mark.parametrize("by_item", [False, True])
@pytest.mark.parametrize("group_count", [2, 11, 22])
def test_the_rows_of_one_item_are_never_drawn_apart(group_count, by_item, tmp_path):
    def p(copies):
        items = np.repeat(np.arange(22), copies)
        folders = [tmp_path / f"{name}{copies}" for name in "ab"]
        for model, folder in enumerate(folders):
            saved(folder, model=model, gold=GOLD[:22], copies=copies, groups=items % group_count)
        return only_row(*folders, by_item=by_item).p

    assert p(4) == pytest.approx(p(1)) != 1


def test_an_older_result_is_resampled_in_the_newer_ones_items(tmp_path):
    design = {"gold": GOLD[:22], "copies": 4, "groups": np.repeat(np.arange(22) % 2, 4)}
    a, b = (saved(tmp_path / f"{model}", model=model, **design) for model in (0, 1))
    expected = only_row(a, b).p
    as_released(a)
    assert only_row(a, b).p == only_row(b, a).p == expected


def test_foreign_files_are_passed_over_and_a_damaged_result_is_named(tmp_path):
    a, b = saved(tmp_path / "a").parent, saved(tmp_path / "b", model=2).parent
    expected = firstwords.compare(a, b)
    for name, content in {"._x": b"\0\5\26\7\xff", "list": b"[]", "deep": b"[" * 9999}.items():
        (a / f"{name}.json").write_bytes(content)
    (a / "folder.json").mkdir()
    assert firstwords.compare(a, b) == expected
    (cut := saved(a, task="cut", texts="other")).write_text("{")
    assert firstwords.compare(a, b).notes[0].startswith(f"{cut} is damaged")
    summary = json.loads((a / "test-fine-tuned.json").read_text())
    cut.write_text(json.dumps(summary | {"temperature": float("nan")}))
    assert firstwords.compare(a, b).notes[0].startswith(f"{cut} is damaged")


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("kept_bytes", [None, 0, 500])
def test_a_lost_npz_gives_the_difference_but_no_claim(kept_bytes, is_released, tmp_path):
    a = saved(tmp_path / "a", model=[1, 2, 3], released=is_released)
    b, file = saved(tmp_path / "b", model=[4, 5, 6]), a.with_suffix(".npz")
    expected, content = only_row(a, b).difference, file.read_bytes()
    file.unlink() if kept_bytes is None else file.write_bytes(content[:kept_bytes])
    result = firstwords.compare(a, b)
    assert [(row.difference, row.p) for row in result.comparisons] == [(expected, None)]
    assert str(file) in result.notes[0]


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ","), ("cp1252", ";")])
def test_a_spreadsheet_changes_no_comparison(encoding, delimiter, tmp_path):
    a, b = saved(tmp_path / "a", released=True), saved(tmp_path / "b", model=2)
    expected = only_row(a, b)
    header, *rows = csv.reader(a.with_suffix(".csv").read_text("utf-8").splitlines())
    with a.with_suffix(".csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *sorted(rows)])
    result = firstwords.compare(a, b)
    assert result.comparisons == [expected]
    assert ("is not checked" in result.notes[0]) == (encoding == "cp1252")


def test_thousands_of_classes_take_little_memory(tmp_path):
    gold = list(range(5000))
    for model in (1, 2):
        save_result(classified(model, gold, metric="f1"), tmp_path / str(model))
    tracemalloc.start()
    row = only_row(tmp_path / "1", tmp_path / "2")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert row.p == pytest.approx(
        2 * stats.norm.sf(abs(row.difference) / (np.ptp(row.interval) / 3.92)), rel=0.01
    )


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("suffix", [".json", ".csv", ".npz"])
def test_fuzz_comparing_stored_results(suffix, is_released, tmp_path):
    a = saved(tmp_path / "a", gold=GOLD[:12], model=[1, 2], metric="f1", released=is_released)
    b = saved(tmp_path / "b", gold=GOLD[:12], model=3, metric="f1")
    harmless = {"harmless": []} if suffix == ".npz" else {}
    fuzz(a.with_suffix(suffix), lambda: str(firstwords.compare(a.parent, b)), 25, **harmless)
