"""Which files of a folder are its text, and the lines that say how they were read."""

import json
import os
import shutil
from pathlib import Path

import pytest
from sample_texts import BOOK, SUBTITLES, TALK
from tiny import read_corpus, text_of

import firstwords
from firstwords import InputError
from firstwords.text.corpus.sources import files_of, find_sources

RELEASE = Path(__file__).parents[1] / "compatibility" / "format-1"


@pytest.fixture
def texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"texts/a.txt": "The dog ran."})
    return Path("texts")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, "utf-8")


def found(*corpus, **options):
    return [file.name for file in files_of(find_sources(corpus, **options))]


NOT_TEXT = {
    **dict.fromkeys(["a.eaf", "a.TextGrid", "a.sbv", "clean.sh", "plot.R", "a.txt.bak"], "x"),
    **dict.fromkeys(["a.txt~", "#a.txt#", "train.log", "train.log.1", "slurm-12.out"], "x"),
    "convert.pl": "#!/usr/bin/perl",
    "tiers.txt": 'File type = "ooTextFile"',
    "export": '<?xml version="1.0"?>',
}


@pytest.mark.parametrize("name", NOT_TEXT)
def test_annotations_scripts_logs_and_backups_are_skipped_with_a_note(texts, name, capsys):
    write({texts / name: NOT_TEXT[name]})
    assert found(texts) == ["a.txt"]
    assert capsys.readouterr().err == f"Skipped, as hidden or not corpus text: {name}\n"
    assert name in found(texts, version=1)


def test_plain_text_may_have_any_other_ending(texts):
    names = ["b", "b.cs", "b.en", "b.out", "b.pl", "b.pt", "b.sw", "b.train", "b.ts", "blog"]
    write({texts / name: "Text." for name in names})
    assert found(texts) == ["a.txt", *names]


def test_our_own_output_is_no_part_of_the_corpus_that_holds_it(texts, capsys, monkeypatch):
    copies = {"run": "laptop", "study": "study", "export": "gpt-bert/model"}
    copies |= {"scores": "laptop/results", ".": "babyberta/results"}
    copies |= {"old/seed-0": "classifier", "old/report": "study/report"}
    for name, stored in copies.items():
        shutil.copytree(RELEASE / stored, texts / name, dirs_exist_ok=True)
    write({texts / "seeds/runs.json": '{"format_version": 1}', texts / "seeds/adapted.txt": "x"})
    monkeypatch.setenv("FIRSTWORDS_CACHE", "texts/cache")
    for _ in range(2):
        assert text_of(read_corpus(texts)) == "The dog ran.\n"
    assert "Skipped, as written by firstwords: " in capsys.readouterr().err
    assert found("texts/**") == found("texts/*") == ["a.txt"]
    assert found(texts / "a.txt", texts / "run", texts / "study") == ["a.txt"]
    with pytest.raises(InputError, match="run is a run, a model or a result"):
        found(texts / "run")


def test_a_users_files_may_have_the_names_of_ours(texts):
    write({f"texts/{name}/{name}.json": '{"task": "talk"}' for name in ("runs", "study")})
    write({"texts/study/study.csv": "text\nb", "texts/runs/c.txt": "c", "texts/report/d.txt": "d"})
    assert found(texts) == ["a.txt", "d.txt", "c.txt", "study.csv"]


@pytest.mark.skipif(os.name == "nt", reason="Links need privileges on Windows.")
def test_links_that_go_in_circles_are_followed_once(texts):
    write({"texts/b/b.txt": "b", "texts/c/c.txt": "c"})
    links = {"self": "self", "x": "y", "y": "x", "here": ".", "b/up": ".."}
    for link, target in (links | {"b/on": "../c", "c/back": "../b", "c/too": "../b"}).items():
        (texts / link).symlink_to(target)
    assert found(texts) == found(texts, version=1) == ["a.txt", "b.txt", "c.txt"]
    assert found("texts/**/*.txt") == ["a.txt", "b.txt", "c.txt"]
    for corpus, out in [
        (texts / "self", "out"),
        (texts, texts / "self"),
        ("texts/a.txt", "texts/b"),
    ]:
        with pytest.raises(InputError, match=r"texts/(self|b) "):
            firstwords.prepare(corpus, out)


def test_a_name_that_is_not_utf_8_is_read_and_printed(texts, cli):
    try:
        write({texts / os.fsdecode(b"caf\xe9.txt"): "The cat sat."})
    except (OSError, UnicodeError):
        pytest.skip("This file system has only Unicode names.")
    outcome = cli("prepare", texts, "--out", "clean", "--json")
    assert json.loads(outcome.out)["sources"] == {"a": 3, "caf": 3}
    assert "Read texts/caf" in outcome.err and outcome.err.isascii()


@pytest.mark.parametrize("name", ["~nobody-at-all.txt", "x" * 5000])
def test_an_impossible_name_is_a_missing_corpus(name):
    with pytest.raises(InputError, match="does not exist"):
        found(name)


def test_each_file_gets_a_line_on_how_it_was_read_also_from_the_cache(texts, cli):
    write({"texts/b.csv": "id,story\n1,The cat sat on it.", "texts/book.txt": BOOK})
    write({"texts/cbt.train": "a\n\nb", "texts/film.srt": SUBTITLES["a.srt"]})
    write({f"texts/talk/{number}.cha": TALK for number in range(7)})
    expected = [
        "Read texts/a.txt as plain text: 1 line.",
        "Read texts/b.csv as a table: column story; 1 line.",
        "Read texts/book.txt as a Project Gutenberg book: 4 lines.",
        "Read texts/cbt.train as plain text: cleaning rules cbt; 2 lines.",
        "Read texts/film.srt as subtitles: 4 lines.",
        "Read 7 files (0.cha, 1.cha, 2.cha, 3.cha, 4.cha and 2 more) as CHAT: speakers adults; "
        "14 lines.",
    ]
    for folder in ("texts", "moved"):
        texts = texts.rename(folder)
        said = cli("prepare", texts, "--max-words", 30, "--out", "clean").err.replace("\\", "/")
        assert said.splitlines() == [line.replace("texts", folder) for line in expected]


def test_a_column_that_no_file_has_is_refused(texts):
    with pytest.raises(InputError, match=r"--column .* has no \.csv"):
        read_corpus(texts, column="story")
