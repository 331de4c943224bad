"""Data frames in, and data frames out."""

import pandas
import pytest
from labelled import clauses
from tiny import assert_same_weights, sentences, train_tiny

import firstwords

PAIRS = {"good": ["the dog sleeps", "a cat sleeps"], "bad": ["the dog sleep", "a cat sleep"]}


def test_every_table_is_a_list_and_a_frame_and_shows_as_text(causal_run, tmp_path):
    model = firstwords.load(causal_run)
    scores = firstwords.score(
        model, pandas.DataFrame({"text": ["the <b>"], "list": [3]}), by="word"
    )
    assert scores == [scores[0], scores[1]]
    assert scores.to_frame().to_dict("records") == [row.to_dict() for row in scores]
    assert "<td>&lt;b&gt;</td>" in scores._repr_html_()

    done = firstwords.evaluate(model, pandas.DataFrame(PAIRS), out=tmp_path)
    (result,) = done.results
    assert result.rows is result.rows
    assert result.to_frame().equals(result.rows.to_frame())
    assert done.to_frame().equals(done.results.to_frame())
    assert done.to_frame()[["score", "low", "high"]].to_numpy().tolist() == [
        [result.score, *result.interval]
    ]
    compared = firstwords.compare(tmp_path, tmp_path)
    assert compared.to_frame()["difference"].tolist() == [0]
    for table in (result.rows, result.breakdown, compared.comparisons):
        assert isinstance(table, list)
        assert table._repr_html_().count("<tr>") == len(table) + 1


def test_a_frame_of_pairs_is_read_as_its_file_is(causal_run, tmp_path):
    frame = pandas.DataFrame({**PAIRS, "bad2": [None, "cat a sleeps"], "item": [7, 9]}).set_index(
        "item"
    )
    frame.to_csv(tmp_path / "table.csv")
    model = firstwords.load(causal_run)
    ours, theirs = (
        firstwords.evaluate(model, t).results[0] for t in (frame, tmp_path / "table.csv")
    )
    assert ours.to_dict() == theirs.to_dict()
    assert [row["item"] for row in ours.rows] == [7, 9]


def test_the_verbs_that_train_take_frames_and_resume_on_them(tmp_path, capsys):
    text = pandas.DataFrame({"text": sentences()})
    text.to_csv(tmp_path / "text.csv", index=False)
    summary = firstwords.prepare(text, tmp_path / "clean", against=pandas.DataFrame(PAIRS))
    assert (summary.sentences, summary.overlap[0].items) == (len(text), 2)
    train_tiny(tmp_path / "text.csv", tmp_path / "a", steps=3)
    for _ in range(2):
        done = train_tiny(text, tmp_path / "b", steps=3, eval=pandas.DataFrame(PAIRS))
    assert "finished already" in capsys.readouterr().err
    assert_same_weights(tmp_path / "a", done.run)

    rows = [
        (" ".join(map(" ".join, parts)), ["one", "many"][plural])
        for *parts, plural in clauses(30, 0)
    ]
    labelled = pandas.DataFrame(rows, columns=["text", "label"])
    tuned = firstwords.finetune(
        done.run, "classify", tmp_path / "c", train=labelled[:20], test=labelled[20:], epochs=1
    )
    (tested,) = firstwords.evaluate(tuned.run, labelled[20:]).results
    assert (tested.items, tested.score) == (10, pytest.approx(tuned.results[0].score))
    assert len(firstwords.predict(tuned.run, labelled[["text"]]).to_frame()) == 30
