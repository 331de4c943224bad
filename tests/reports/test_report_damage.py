"""Reports of damaged or odd files, and reports that cannot be written."""

import csv
import json
import re
import shutil
from xml.etree import ElementTree

import pandas
import pytest
import yaml
from fuzzing import fuzz
from stored_results import saved
from tiny import TINY

import firstwords
from firstwords import InputError
from firstwords.api import pages
from firstwords.reports.figures import Dot, Figure, Point, curves, dots, intervals
from firstwords.reports.files import latex, markdown, write_report
from firstwords.reports.page import Page, ReportTable, Section
from firstwords.results.study_folder import StudyFolder
from firstwords.results.study_table import StudyTable


@pytest.fixture
def folder(run, tmp_path):
    """A run without its weights."""
    weights = shutil.ignore_patterns("model", "checkpoints", "tokenizer", "results")
    return shutil.copytree(run, tmp_path / "run", ignore=weights)


@pytest.fixture
def design(corpus, suite, tmp_path):
    stages = {"first": {"train": str(corpus)}, "tests": {"evaluate": str(suite), "limit": 2}}
    content = {"recipe": "demo", "set": {**TINY, "train.steps": 1}, "seeds": 2, "stages": stages}
    (tmp_path / "design.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return tmp_path / "design.yaml"


def fail_to_draw(figure, kind):
    raise ZeroDivisionError("no ink")


def test_a_failing_report_hides_no_score(run, suite, refresh_page, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "refresh_page", refresh_page)
    monkeypatch.setattr(Figure, "rendered", fail_to_draw)
    outcome = cli("eval", shutil.copytree(run, tmp_path / "run"), suite, "--limit", 1)
    assert outcome.code == 0 and "accuracy" in outcome.out
    assert outcome.err.count("Warning") == outcome.err.count("no ink") == 1


def test_a_study_survives_its_report_and_averages_only_what_it_has(
    design, suite, in_this_process, monkeypatch, tmp_path, capsys
):
    monkeypatch.setattr(Figure, "rendered", fail_to_draw)
    result = firstwords.study(design, tmp_path / "out")
    (whole,) = result.scores
    assert result.report is None and str(whole) in str(result)
    assert capsys.readouterr().err.count("no ink") == 1

    def table():
        return StudyTable(StudyFolder(result.folder))

    models = [each["folder"] for each in result.runs if each["verb"] == "train"]
    first, second = sorted(result.folder.glob("stages/evaluate-*/*.json"))
    firstwords.evaluate(models[0], suite, limit=1, method="holistic", out=first.parent)
    assert whole in table().scores and len(table().scores) == 2

    second.write_text("{")
    (left,) = (score for score in table().scores if "holistic" not in score.task)
    assert (left.score, left.seeds, left.waiting) == (json.loads(first.read_text())["score"], 1, 1)
    assert "(1 not run)" in str(left)


@pytest.mark.usefixtures("no_drawing")
def test_a_page_that_is_not_ours_is_kept(folder, refresh_page, capsys):
    firstwords.report(folder)
    refresh_page(folder)
    assert not capsys.readouterr().err
    (folder / "report.html").write_text("<p>mine</p>")
    refresh_page(folder)
    assert capsys.readouterr().err.count("not made by firstwords") == 1
    with pytest.raises(InputError, match="not made by firstwords"):
        firstwords.report(folder)
    assert (folder / "report.html").read_text() == "<p>mine</p>"


def resave(path, encoding, delimiter=",", order=list):
    header, *rows = csv.reader(path.read_text("utf-8").splitlines())
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *order(rows)])


def cut(path):
    path.write_bytes(path.read_bytes()[:-30])


DAMAGE = {
    "cp1252": ("results/test-fine-tuned.csv", lambda path: resave(path, "cp1252")),
    "semicolons": ("results/test-fine-tuned.csv", lambda path: resave(path, "utf-8", ";")),
    "sorted": ("results/test-fine-tuned.csv", lambda path: resave(path, "utf-8", order=sorted)),
    "cut csv": ("results/test-fine-tuned.csv", cut),
    "cut npz": ("results/test-fine-tuned.npz", cut),
    "cut log": ("metrics.jsonl", cut),
    "weights": ("results/layer_weights.csv", lambda path: path.write_text("a;b;c\n1;0;0,5\n")),
}


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_one_warning_and_no_score(damage, folder, capsys):
    score = json.loads(saved(folder / "results").read_text())["score"]
    (folder / "results" / "._test-fine-tuned.json").write_bytes(b"\0\5\26\7\xff")
    name, change = DAMAGE[damage]
    change(folder / name)
    page, warnings = firstwords.report(folder).read_text("utf-8"), capsys.readouterr().err
    assert f">{score:.1f}<" in page and str(folder / name) in page
    assert warnings.count("\n") == warnings.count(str(folder / name)) == 1


@pytest.mark.usefixtures("no_drawing")
def test_signed_conditions_read_alike_from_every_release_and_spreadsheet(folder, capsys):
    saved(folder / "results", released=True)
    resave(saved(folder / "results", model=2).with_suffix(".csv"), "utf-8-sig")
    capsys.readouterr()
    page = firstwords.report(folder).read_text("utf-8")
    assert ">+gap<" in page and not re.search(r"(&#39;|')[+-]gap", page)
    items = pandas.read_csv(folder / "report" / "items.csv")
    assert set(items.subset) == {"+gap", "-gap"}
    assert items.task.value_counts().to_dict() == {"test-fine-tuned": 60, "test-fine-tuned-2": 60}
    assert not capsys.readouterr().err


def test_control_characters_reach_no_page_figure_or_table():
    odd = "a\x01\x0b\x1b\udce9b"
    figures = [
        intervals("", "", [Point(odd, 1.0)], odd),
        dots("", "", {odd: {odd: Dot(1.0)}, "other": {odd: Dot(2.0)}}, odd),
        curves("", "", {odd: [([0], [1])], "other": [([0], [2])]}, odd, odd),
    ]
    table = ReportTable("", [[odd], [odd]])
    texts = ["".join(ElementTree.fromstring(figure.svg).itertext()) for figure in figures]
    texts += [
        latex(table),
        markdown(table),
        Page(odd, odd, [[Section(odd, [odd], [table])]]).html(),
    ]
    for text in texts:
        assert "a\ufffd\ufffd\ufffd\ufffdb" in text and not set(odd[1:-1]) & set(text)


def test_tables_whose_names_collide_get_a_file_each(tmp_path):
    tables = [
        ReportTable(name, [["n"], [str(n)]]) for n, name in enumerate(["gap", "Gap", "items"])
    ]
    write_report(tmp_path, Page("", "", [[Section("", tables=tables)]]), [])
    found = {path.name: path.read_text() for path in tmp_path.glob("report/*-2.csv")}
    assert found == {"Gap-2.csv": "n\n1\n", "items-2.csv": "n\n2\n"}


def test_an_earlier_reports_tables_go_unless_they_were_edited(tmp_path):
    def write(name):
        write_report(tmp_path, Page("", "", [[Section("", [], [ReportTable(name, [["n"]])])]]), [])

    write("old")
    (tmp_path / "report" / "old.tex").write_text("% for the paper")
    write("new")
    assert [path.name for path in tmp_path.glob("report/old*")] == ["old.tex"]


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(
    "file", [".json", ".csv", ".npz", "metrics.jsonl", "run.json", "recipe.yaml"]
)
def test_fuzz_reporting_stored_files(file, folder):
    summary = saved(folder / "results", gold=[0, 1] * 6, released=True)
    path = summary.with_suffix(file) if file.startswith(".") else folder / file
    harmless = {"harmless": []} if file == ".npz" else {}
    fuzz(path, lambda: firstwords.report(folder).read_bytes(), 15, **harmless)
