"""Every kind of corpus file gives the text that was put into it."""

import bz2
import csv
import gzip
import io
import json
import lzma

import ftfy
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesPunctNormalizer
from sample_texts import BABYLM, BOOK, SUBTITLED, SUBTITLES, TALK, conllu, transcript
from tiny import read_corpus, text_of

from firstwords import InputError
from firstwords.text.corpus import chat, cleaning, lines
from firstwords.text.corpus.cleaning import RULES, clean_chunk

ROWS = ['The café is shut, "they" say.', "मेरे बच्चे <mask> यहाँ हैं।", "Two lines,\nin one cell here."]
PLAIN = "\n\n".join(ROWS) + "\n"


def delimited(delimiter, header=("id", "text"), above=""):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([header, [], *enumerate(ROWS)])
    return (above + out.getvalue()).encode("utf-8-sig")


def parquet(column="text"):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"id": [1, 2, 3], column: ROWS}), out)
    return out.getvalue()


JSONL = "\r\n\r\n".join(json.dumps({"url": "a", "Text": row}) for row in ROWS).encode("utf-8-sig")
FORMS = {
    "a.txt.gz": gzip.compress(PLAIN.encode()),
    "a.bz2": bz2.compress(PLAIN.encode()),
    "A.TXT.XZ": lzma.compress(PLAIN.encode()),
    "a.jsonl": JSONL,
    "a.jsonl.xz": lzma.compress(JSONL),
    "a.csv": delimited(","),
    "semicolons.CSV": delimited(";", above="My corpus\r\n\r\n"),
    "unnamed.csv.gz": gzip.compress(delimited(",", ("id", "story"))),
    "a.tsv": delimited("\t"),
    "a.parquet": parquet(),
    "unnamed.parquet": parquet("story"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_plain_files_text(tmp_path, name):
    assert text_of(read_corpus(tmp_path / name, FORMS[name])) == PLAIN


def test_unquoted_tabs_keep_their_quotation_marks(tmp_path):
    corpus = read_corpus(tmp_path / "a.tsv", 'text\tid\n"No," he said\t1\n')
    assert text_of(corpus) == '"No," he said\n'


def test_a_row_of_data_is_never_the_header(tmp_path):
    table = "id,type,story\n1,article,The dog ran home.\n2,article,The cat sat on it.\n"
    path = tmp_path / "a.csv"
    assert text_of(read_corpus(path, table)) == "The dog ran home.\n\nThe cat sat on it.\n"
    assert text_of(read_corpus(path, reading_version=1)) == "article\n"


def test_a_column_of_ids_is_not_the_text_for_its_name_alone(tmp_path):
    with pytest.raises(InputError, match=r"document, story.*--column"):
        read_corpus(tmp_path / "a.csv", "document,story\nd1,The dog ran home.\n")
    assert text_of(read_corpus(tmp_path / "a.csv", reading_version=1)) == "d1\n"


def test_of_two_text_columns_one_must_be_named(tmp_path):
    table = "en,fr\nthe dog is here now,le chien est ici maintenant\n"
    with pytest.raises(InputError, match=r"en, fr.*--column"):
        read_corpus(tmp_path / "a.csv", table)
    assert text_of(read_corpus(tmp_path / "a.csv", table, column="FR")).startswith("le chien")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "line 2: this is not a JSON object"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: text is missing"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud800"}\n', "line 2: text is not valid text"),
        ("a.jsonl", '{"text": "so glad \\ud83d"}\n', r"line 1: .*ud83d is half of an emoji"),
        ("a.srt", "Plain text, by another name.\n", "no timed cues.*ending .txt"),
        ("a.srt", SUBTITLES["a.srt"].replace("00:00:07,", "7,"), "7,000 --> .* not a cue's start"),
        ("a.ass", SUBTITLES["a.ass"].replace("0:00:07.00", "soon"), "as subtitles: .*soon"),
        ("a.conllu", conllu("one a DET"), "line 2 starts with 'one'"),
        ("a.csv", 'id,text\n1,a\n2,"b\n', "line 3: a cell's quotation marks"),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "line 3 has more cells"),
        ("a.csv", "The dog ran home.\nThe cat sat on it.\n", "no header"),
        ("a.csv", b"text\ncaf\xe9\n", "line 2: .*--encoding"),
        ("a.conllu", "# text = a\n1\ta\t_\tDET\n", "line 2 has 4 columns. A word in CoNLL-U"),
        ("a.cha", "@Begin\n*MOT:\thi .\nstray words\n", "line 3: a line of CHAT"),
        ("a.cha", "*MOT:\tcafé .\n".encode("utf-16"), "line 1: .*--encoding"),
        ("a.parquet", parquet()[:50], "no whole Parquet"),
        ("a.xz", lzma.compress(b"words " * 99)[:-9], "cut short"),
        ("a.bz2", b"not packed at all", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_corpus(tmp_path / name, content)


@pytest.mark.parametrize(
    "content", [TALK, "\ufeff" + TALK.replace("\n", "\r\n\r\n"), TALK.replace("\t", "   ")]
)
def test_chat_gives_the_adults_words_even_where_mor_does_not_fit(tmp_path, content):
    corpus = read_corpus(tmp_path / "a.cha", content)
    assert text_of(corpus) == "the doggy ran .\nbecause we don't want ice cream .\n"
    assert list(corpus.classes()) == ["", "AAAAAAAAPPPVVVVVVVVVVVNNNNNNNNNN."]
    assert corpus.changes["CHAT: other speakers' utterances dropped"] == 2


@pytest.mark.parametrize(
    ("utterance", "words"),
    [
        ("a⌋2⌈3side the mp3 ⌊2yes⌋2 .", "aside the mp3 yes ."),
        ("woof@o?", "woof ?"),
        ("go now! [+ imit] \x151_2\x15", "go now !"),
        ("the\n\tb@l+...", "the b ."),
        ("↫s-s-s↫segment like↫ike-ike↫ it .", "segment like it ."),
        ("they bark$v .", "they bark ."),
    ],
)
def test_chats_notation_is_no_part_of_a_word(tmp_path, utterance, words):
    corpus = read_corpus(tmp_path / "a.cha", transcript(f"*MOT:\t{utterance}\n"))
    assert text_of(corpus) == f"{words}\n"


@pytest.mark.parametrize(
    "sentences",
    [[". you love i"], ["? you do .", "ok then"], ['" . no way'], ["。你好。"], ["Go. 😀"], ["?"]],
)
def test_punctuation_is_no_sentence_unless_it_is_alone_on_its_line(tmp_path, sentences):
    assert list(read_corpus(tmp_path / "a.txt", " ".join(sentences)).sentences()) == sentences


@pytest.mark.parametrize("name", SUBTITLES)
def test_subtitles_give_their_words(tmp_path, name):
    assert text_of(read_corpus(tmp_path / name, SUBTITLES[name])) == SUBTITLED


def test_speakers_are_chosen_by_code(tmp_path):
    path = tmp_path / "a.cha"
    assert text_of(read_corpus(path, TALK, speakers="chi,BRO")) == "doggy !\nmine .\n"
    assert read_corpus(path, TALK, speakers="all").summary["lines"] == 4
    with pytest.raises(InputError, match=r"code MUM.*BRO, CHI, MOT"):
        read_corpus(path, TALK, speakers="MUM")


def test_transcripts_are_bounded_and_ordered_by_age(tmp_path):
    ages = {"none": "", "old": "10;00.", "three": "3;00.", "two": "2;06.15", "young": "0;11.02"}
    for name, age in ages.items():
        (tmp_path / f"{name}.cha").write_text(transcript(f"*MOT:\t{name} .\n", age))

    def names(**settings):
        return " ".join(text_of(read_corpus(tmp_path, **settings)).split()[::2])

    assert names(by_age=True) == "young two three old none"
    assert names(by_age=True, min_age=12, max_age="3;0") == "two three"


def test_a_transcript_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(chat, "MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="over 100 characters"):
        read_corpus(tmp_path / "long.cha", TALK)


def test_conllu_is_spelled_as_written_with_a_class_for_each_character(tmp_path):
    content = conllu(
        "1 I PRON, 2-3 can't, 2 ca AUX, 3 n't PART, 3.1 x X, 4 go VERB SpaceAfter=No, 5 . PUNCT",
        "1-2 du, 1 de ADP, 2 le DET, 3 pain NOUN",
    )
    corpus = read_corpus(tmp_path / "a.conllu", content)
    assert text_of(corpus) == "I can't go.\n\ndu pain\n"
    assert list(corpus.classes()) == ["PPVVTTTTVV.", "AAANNNN"]


def test_a_book_loses_its_header_and_gets_its_paragraphs_back(tmp_path):
    expected = "CHAPTER I\nOnce upon a time.\n\nCHAPTER II\nThe end.\n"
    assert text_of(read_corpus(tmp_path / "a.txt", BOOK.replace("\n", "\r\n"))) == expected
    assert text_of(read_corpus(tmp_path / "a.txt", BOOK * 2)) == f"{expected}\n{expected}"
    assert "licence" in text_of(read_corpus(tmp_path / "a.txt", BOOK, clean="none"))


@pytest.mark.parametrize("name", BABYLM)
def test_babylms_files_are_cleaned_by_their_names(tmp_path, name):
    raw, clean = BABYLM[name]
    assert text_of(read_corpus(tmp_path / name, raw)) == clean + "\n"


def test_rules_can_be_overridden_and_never_touch_ordinary_text(tmp_path):
    raw, clean = BABYLM["cbt.train"]
    assert text_of(read_corpus(tmp_path / "cbt.txt", raw)) == raw + "\n"
    assert text_of(read_corpus(tmp_path / "cbt.train", raw, clean="none")) == raw + "\n"
    assert text_of(read_corpus(tmp_path, clean="none,cbt.txt=cbt")) == f"{raw}\n\n{clean}\n"
    with pytest.raises(InputError, match="Did you mean cbt"):
        read_corpus(tmp_path, clean="cbtt")


messy = st.lists(
    st.sampled_from([*"aB1 .,:;!?%$()[]\"'`&<>-\t\x1b\xa0é—«", "n't", "amp;"]), max_size=30
).map("".join)


@given(messy)
def test_the_shortcut_around_ftfy_changes_nothing(line):
    assert cleaning.repair(line) == ftfy.fix_text(line).strip()


@given(st.lists(messy, max_size=5), st.sampled_from(sorted(RULES)))
def test_cleaning_many_lines_at_once_equals_one_at_a_time(texts, name):
    alone = [line for text in texts for line in clean_chunk(name, [text])[0]]
    assert clean_chunk(name, texts)[0] == alone


@given(st.lists(messy.map(lines.normalize), max_size=5))
def test_the_moses_step_equals_sacremoses(texts):
    (step,) = (step for step in cleaning.FULL if step.name.startswith("Moses"))
    assert step.apply(texts) == list(map(MosesPunctNormalizer().normalize, texts))


def test_quotation_marks_are_left_alone_if_they_need_many_edits():
    assert cleaning.space_quotes('he said " go " now') == 'he said "go" now'
    assert cleaning.space_quotes('go," he said, "now') == 'go," he said, "now'


def test_workers_give_what_one_process_does(corpus, tmp_path, monkeypatch):
    text = corpus.read_text()
    alone = read_corpus(tmp_path / "childes.train", text)
    monkeypatch.setattr(lines, "CHUNK_CHARACTERS", 999)
    together = read_corpus(tmp_path / "childes.dev", text)
    assert together.folder != alone.folder
    assert (together.fingerprint, together.changes) == (alone.fingerprint, alone.changes)


@pytest.mark.parametrize("name", ["childes", "bnc_spoken", "switchboard", "open_subtitles", "qed"])
def test_bare_speech_gets_no_quotation_marks_and_keeps_its_own(name, tmp_path):
    (file := tmp_path / f"{name}.train").write_text('Look at that.\nShe said "no" to it.\n')
    quoted, bare = (list(read_corpus(file, bare_speech=b).sentences()) for b in (False, True))
    assert bare == ["Look at that.", 'She said "no" to it.']
    assert quoted == [f'"{line}"' for line in bare]
