"""Reports, and the mirrors of the log."""

import base64
import csv
import re
import shlex
import sys
from html.parser import HTMLParser
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock
from xml.etree import ElementTree

import pandas
import pytest
import yaml
from markdown_it import MarkdownIt
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import TINY, assert_same_weights, log_of, signal_at, train_tiny, write_jsonl

import firstwords
from firstwords import InputError
from firstwords.api import pages
from firstwords.core.errors import Stopped
from firstwords.reports.files import latex, markdown
from firstwords.reports.page import ReportTable

ODD = '=1+1 <script>x</script> $\\frac$ 100% a_b | "c", d'


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def drawn_texts(self):
        images = (link.partition(",")[2] for link in self.links if link.startswith("data:"))
        return [" ".join(ElementTree.fromstring(base64.b64decode(i)).itertext()) for i in images]


@pytest.fixture
def pairs(tmp_path):
    """One of each two must be wrong."""
    two = [(f"{ODD} the dog", "the\ndogs run ."), ("the\ndogs run .", f"{ODD} the dog")]
    rows = [{"good": g, "bad": b, "subset": s} for s in (ODD[:24], "_plain") for g, b in two]
    return write_jsonl(tmp_path / "own.jsonl", rows)


def test_a_run_gets_a_page_whose_command_repeats_it(
    corpus, pairs, refresh_page, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(pages, "refresh_page", refresh_page)
    changes = {"curriculum.order": "unigram-perplexity"}
    done = train_tiny(corpus, tmp_path / "my run; $x", "elc-base", changes, steps=6, eval=pairs)
    page = Parsed(done.run / "report.html")
    titles = ["Results", "Learning curves", "Layer weights", "Curriculum", "Corpus", "Worst items"]
    assert {*titles, f"{done.results[0].score:.1f}", f"{ODD} the dog"} <= {
        t.removeprefix("'") for t in page.texts
    }
    assert "script" not in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert any("<script>x</script>" in text for text in page.drawn_texts())

    monkeypatch.setattr(pages, "refresh_page", lambda folder: None)
    monkeypatch.chdir(tmp_path)
    (command,) = (text for text in page.texts if text.startswith("firstwords train"))
    assert cli(*shlex.split(command)[1:]).code == 0
    assert_same_weights(done.run, tmp_path / "NEW")


def test_a_study_has_all_its_items_in_one_table(corpus, suite, pairs, in_this_process, tmp_path):
    design = {
        "recipe": "demo",
        "set": {**TINY, "train.steps": 2},
        "seeds": 2,
        "factors": {"rate": {ODD: 0.001, "_high": 0.01}},
        "stages": {
            "first": {"train": str(corpus), "set": {"train.lr": "$rate"}},
            "tests": {"evaluate": [str(suite), str(pairs)], "limit": 2},
        },
        "published": {"source": "a paper", "table": [["rate", "score"], ["low", 61.5]]},
    }
    (tmp_path / "design.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    result = firstwords.study(tmp_path / "design.yaml", tmp_path / "out")
    files, page = result.folder / "report", Parsed(result.report)
    items = pandas.read_csv(files / "items.csv")
    assert set(items.rate) == {f"'{ODD}", "_high"}
    means = 100 * items.groupby(["rate", "task"]).correct.mean()
    table = pandas.read_csv(files / "results.csv").set_index(["rate", "task"])
    assert table.score.to_dict() == pytest.approx(means.to_dict())
    assert len(items) == 2 * 2 * (14 + 4)

    assert ODD in page.texts and "script" not in page.tags
    assert any(text.startswith("Not comparable") for text in page.texts)
    assert any(ODD in text and "_high" in text for text in page.drawn_texts())
    assert (files / "own.pdf").read_bytes().startswith(b"%PDF")
    for file in files.glob("*.csv"):
        cells = (cell for row in csv.reader(file.open(newline="")) for cell in row)
        assert not any(cell.startswith("=") for cell in cells)


def test_text_stays_text_in_markdown_and_latex():
    table = ReportTable("", [["name", "score"], [f"[1] *{ODD}*\n`x`", "1.5"]], 1)
    html = MarkdownIt("commonmark").enable("table").render(markdown(table))
    cell = re.search(r"<td>(.*?)</td>", html)[1]
    assert cell == MarkdownIt().utils.escapeHtml(f"[1] *{ODD}* `x`")
    assert r"{}[1] *=1+1 \textless{}script" in latex(table)
    assert r"\$\textbackslash{}frac\$ 100\% a\_b \textbar{}" in latex(table)


def test_only_runs_and_studies_have_reports(tmp_path):
    with pytest.raises(InputError, match="not a run or a study"):
        firstwords.report(tmp_path)


def test_mirrors_hold_the_log_across_a_resume(corpus, tmp_path, monkeypatch):
    wandb = MagicMock(__spec__=ModuleSpec("wandb", None))
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    changes = {"train.mirrors": "tensorboard,wandb", "train.log_steps": 2}
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 5)
        train_tiny(corpus, tmp_path, changes=changes, steps=10)
    train_tiny(corpus, tmp_path, changes=changes, steps=10)
    losses = {row["step"]: row["loss"] for row in log_of(tmp_path)}
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert {event.step: event.value for event in events} == pytest.approx(losses)
    sent = wandb.init.return_value.log.call_args_list
    assert {call.kwargs["step"]: call.args[0]["loss"] for call in sent} == losses
    assert len({call.kwargs["id"] for call in wandb.init.call_args_list}) == 1
