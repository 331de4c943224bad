"""Sentence ends, letter case, language codes and the units of counting, outside English."""

import sys

import numpy as np
import pytest
import regex
from tiny import read_corpus, train_tiny

import firstwords
from firstwords import InputError
from firstwords.core.runs import Run
from firstwords.pretraining.tracks import TRACKS, Track
from firstwords.text.corpus.sentences import split_sentences
from firstwords.text.scripts import is_unspaced
from firstwords.text.tokenizer.fit import TokenizerSettings, cuts_at_spaces, fit_to_words

ENGLISH, THAI = "the cat eats the fish", "แมวตัวนั้นกินปลาที่บ้าน"


@pytest.fixture
def bilingual(tmp_path):
    for name, line in (("en", ENGLISH), ("th", THAI)):
        (tmp_path / f"{name}.txt").write_text(f"{line}\n" * 400, "utf-8")
    return [tmp_path / "en.txt", tmp_path / "th.txt"]


def test_every_sentence_terminal_of_unicode_ends_a_sentence():
    marks = regex.findall(r"\p{Sentence_Terminal}", "".join(map(chr, range(sys.maxunicode))))
    assert len(marks) > 150
    for mark in marks:
        assert len(split_sentences(f"ልጁ ውሃ ጠጣ{mark} እናቱ ዳቦ ገዛች{mark}")) == 2, mark


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("ልጁ ጠጣ፡፡ እናቱ ገዛች:: ዝናብ ዘነበ ፡፡", 3),
        ("Տղան ջուր խմեց: Մայրը հաց գնեց: Անձրև եկավ:", 3),
        ("ឆ្មាស៊ីត្រី។ឆ្កែដេក។ ខ្ញុំទៅផ្ទះ។", 3),
        ("ང་འགྲོ། ཁྱེད་འགྲོ། ཁོ་འགྲོ།", 3),
        ("Τι κάνεις; Είμαι καλά.", 2),
        ("From λόγος; It means: a word.", 1),
    ],
)
def test_sentence_ends_as_people_type_them(text, count):
    assert len(split_sentences(text)) == count


def test_which_scripts_have_no_spaces():
    assert all(map(is_unspaced, "中ひกກកကཀꆈᨠꦲ"))
    assert not any(map(is_unspaced, "a한ㅋक\uff21é😀"))


def test_language_codes(tmp_path):
    text = "Am 3. Mai kam er. Gut."
    for code, count in {"de": 2, "deu": 2, "ger": 2, "de-AT": 2, "und": 3}.items():
        assert read_corpus(tmp_path / "a.txt", text, language=code).summary["sentences"] == count
    for code in ("xx-nonsense", "german", ""):
        with pytest.raises(InputError, match="no code of ISO 639"):
            firstwords.prepare(tmp_path / "a.txt", tmp_path / "out", language=code)
    firstwords.prepare(tmp_path / "a.txt", tmp_path / "out", language="german", reading_version=1)


@pytest.mark.parametrize(
    ("language", "text", "lower"),
    [("tr", "İki IŞIK", "iki ışık"), ("en", "IT", "it"), ("el", "ΟΔΟΣ ΣΑΣ", "οδος σας")],
)
def test_lower_casing_follows_the_language(language, text, lower):
    words = dict.fromkeys(text.split(), 5)
    tokenizer = fit_to_words(words, TokenizerSettings(vocab_size=300), language)
    assert tokenizer.backend.decode(tokenizer.encode([text])[0].ids).strip() == lower
    assert cuts_at_spaces(tokenizer.backend)


def test_a_run_lower_cases_by_its_language(tmp_path):
    (tmp_path / "a.txt").write_text("İki kişi geldi.\niki kedi gördü.\n" * 20, "utf-8")
    run = train_tiny(tmp_path / "a.txt", tmp_path / "run", language="tur", steps=0).run
    upper, lower = firstwords.load(run).tokenizer.encode(["İki Işık", "iki ışık"])
    assert upper.ids == lower.ids


@pytest.mark.parametrize("count", ["characters", "bytes"])
def test_a_mix_is_even_in_its_unit(bilingual, tmp_path, count, capsys):
    summary = firstwords.prepare(bilingual, tmp_path / "out", mix="1:1", count=count)
    written = [file.read_bytes().replace(b"\n", b"") for file in (tmp_path / "out").glob("*.txt")]
    sizes = [len(text if count == "bytes" else text.decode()) for text in written]
    assert len(sizes) == 2 and min(sizes) > 0.97 * max(sizes)
    assert list(summary.source_shares.values()) == pytest.approx([0.5, 0.5], abs=0.01)
    assert f"share of {count}" in str(summary)
    assert "Warning" not in capsys.readouterr().err


def test_counting_words_without_spaces_is_warned_of(bilingual, tmp_path, capsys):
    firstwords.prepare(bilingual, tmp_path / "out", mix="1:1")
    assert "Give --count characters" in capsys.readouterr().err
    train_tiny(bilingual, tmp_path / "run", words=50)
    assert "Give --count characters" in capsys.readouterr().err


def test_a_budget_in_characters(bilingual, tmp_path):
    done = train_tiny(bilingual[1], tmp_path / "run", words=100 * len(THAI), count="characters")
    assert done.words_seen == pytest.approx(100, abs=1)
    again = train_tiny(bilingual[1], tmp_path / "run", words=100 * len(THAI), count="characters")
    assert again.steps == done.steps


def test_a_bilingual_run_shows_both_languages(bilingual, tmp_path):
    done = train_tiny(bilingual, tmp_path / "run", "gpt2", steps=2)
    assert [fit.name for fit in done.sources] == ["en", "th"]
    for fit, line in zip(done.sources, (ENGLISH, THAI), strict=True):
        (score,) = firstwords.score(done.run, line)
        assert fit.bits_per_byte == pytest.approx(
            -score.logprob / np.log(2) / len(line.encode()), rel=1e-4
        )
        assert fit.pieces_per_word == pytest.approx(score.tokens / len(line.split()))
        assert f"{fit.bits_per_byte:.2f}" in str(done)
    assert "held-out bits/byte" in firstwords.report(done.run).read_text("utf-8")


def test_the_multilingual_track_counts_bytes_by_their_premiums(tmp_path, monkeypatch, capsys):
    lines = {"eng": ENGLISH, "babylm-nld": "de kat eet de vis", "zho": "那只猫在家里吃鱼"}
    files = [tmp_path / f"{name}.txt" for name in lines]
    for file, line in zip(files, lines.values(), strict=True):
        file.write_bytes(f"{line}\n".encode() * 300)
    premiums = (1, 1.0516739, 0.9893825)
    words = sum(f.stat().st_size / p for f, p in zip(files, premiums, strict=True)) / 5.43
    how = {"track": "multilingual", "changes": {"corpus.held_out": 0}}
    done = train_tiny(files, tmp_path / "run", words=2000, milestones="1000,2000", **how)
    assert f"counts as {words:,.0f} English words" in capsys.readouterr().err
    assert done.words_seen == pytest.approx(2000 * 3300 / words, abs=6)
    assert list(Run(done.run).saved_milestones()) == [1000, 2000]
    with pytest.raises(InputError, match="for the English tracks"):
        firstwords.submit(done.run)

    monkeypatch.setitem(TRACKS, "multilingual", Track(round(words) - 1, None))
    with pytest.raises(InputError, match=f"and this has {words:,.0f}"):
        train_tiny(files, tmp_path / "over", steps=1, **how)
    with pytest.raises(InputError, match="teachers and its --init"):
        firstwords.train(files[0], tmp_path / "more", init=done.run, steps=1, track="multilingual")
