"""Tracks, milestones, learning curves, submission files and uploads."""

import json
import math
import shutil
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pandas
import pytest
from tiny import assert_same_weights, log_of, sentences, train_tiny, write_jsonl

import firstwords
from firstwords import FirstwordsError, InputError
from firstwords.core.runs import Run
from firstwords.evaluation.suites.reading import COVARIATES, EYE_TRACKING, SELF_PACED
from firstwords.pretraining import tracks


@pytest.fixture
def small_track(monkeypatch, run):
    words = Run(run).record()["corpus"]["words"]
    monkeypatch.setitem(tracks.TRACKS, "strict-small", tracks.Track(words, 3000))


def test_the_milestones_are_babylms():
    names = [Run(Path()).milestone(n).name for n in tracks.BABYLM_MILESTONES]
    assert names[8:11] == ["chck_9M", "chck_10M", "chck_20M"]
    assert (names[0], names[18], names[27:]) == ("chck_1M", "chck_100M", ["chck_1000M"])


@pytest.mark.parametrize("budget", [{"steps": 70}, {"epochs": 1.3}, {"words": 3300}])
def test_the_words_to_be_seen_are_known_beforehand(small_track, corpus, budget, tmp_path):
    changes = {"data.length_schedule": [[0.5, 100]], "train.batch_size": 32}
    seen = train_tiny(corpus, tmp_path / "free", changes=changes, **budget).words_seen
    with pytest.raises(InputError, match=f"3,000 words seen, and this model would see {seen:,}"):
        train_tiny(corpus, tmp_path / "held", changes=changes, track="strict-small", **budget)
    assert not (tmp_path / "held").exists()


def test_a_track_counts_the_text_of_teachers_and_forerunners(small_track, corpus, run, tmp_path):
    how = {"track": "strict-small", "words": 3000}
    assert train_tiny(corpus, tmp_path / "taught", teachers=run, **how).words_seen <= 3000
    with pytest.raises(InputError, match="3,000 words seen"):
        firstwords.train(corpus, tmp_path / "b", init=run, **how)
    (tmp_path / "more.txt").write_text("the dog runs .\n" * 50)
    with pytest.raises(InputError, match="with those of its teachers"):
        train_tiny(tmp_path / "more.txt", tmp_path / "c", teachers=run, **how)
    shutil.copytree(run / "model", tmp_path / "unknown")
    with pytest.raises(InputError, match="only a firstwords run records"):
        train_tiny(corpus, tmp_path / "d", teachers=tmp_path / "unknown", **how)


@pytest.mark.parametrize(
    ("budget", "limit", "last", "warns"),
    [
        ({"words": 2000}, 10_000, 2000, True),
        ({"words": 1900}, 10_000, 1000, True),
        ({"epochs": 10}, 10_000, 10_000, False),  # of 850 words, as cleaning might leave
        ({"epochs": 9}, 10_000, 7000, True),
        ({"epochs": 10}, 20_000, 8000, True),
    ],
)
def test_a_budget_saves_the_milestones_that_it_names(
    corpus, tmp_path, monkeypatch, capsys, budget, limit, last, warns
):
    monkeypatch.setitem(tracks.TRACKS, "strict-small", tracks.Track(1000, limit))
    monkeypatch.setattr(tracks, "BABYLM_MILESTONES", range(1000, 30_000, 1000))
    done = train_tiny(
        corpus,
        tmp_path,
        track="strict-small",
        max_words=850,
        changes={"train.batch_size": 64},
        **budget,
    )
    saved, said = Run(tmp_path).saved_milestones(), capsys.readouterr().err
    assert list(saved) == list(range(1000, last + 1, 1000))
    assert ("of the track's" in said.partition("Training")[0]) == warns
    if done.words_seen < last:
        assert f"{done.words_seen:,} words seen" in (saved[last] / "README.md").read_text()
        weights = [
            (each / "model.safetensors").read_bytes() for each in (saved[last], tmp_path / "model")
        ]
        assert weights[0] == weights[1]


def test_watching_changes_nothing_and_scores_what_a_milestone_holds(corpus, suite, tmp_path):
    how = {"variant": "gpt-bert", "changes": {"model.dropout": 0.1}, "words": 2500}
    plain = train_tiny(corpus, tmp_path / "plain", **how).run
    watched = train_tiny(
        corpus, tmp_path / "watched", milestones="1k,2k", eval=suite, eval_every="1k", **how
    ).run
    assert_same_weights(plain, watched)
    curve = [row for row in log_of(watched) if "scores" in row]
    assert [row["words_seen"] // 100 for row in curve] == [10, 20]
    for row, folder in zip(curve, Run(watched).saved_milestones().values(), strict=True):
        assert row["scores"] == {suite.name: firstwords.evaluate(folder, suite).results[0].score}
        assert f"{row['words_seen']:,} words seen" in (folder / "README.md").read_text()


@pytest.fixture(scope="module")
def entry(corpus, tmp_path_factory):
    """Its four milestones are renamed to look like millions."""
    folder = tmp_path_factory.mktemp("entries") / "lr0.01"
    train_tiny(corpus, folder, "gpt2", words=4500, track="loose", milestones="1k,2k,3k,4k")
    for milestone in list((folder / "milestones").iterdir()):
        milestone.rename(milestone.with_name(milestone.name.replace("K", "M")))
    return folder


@pytest.fixture
def data(tmp_path):
    full, fast = tmp_path / "full_eval", tmp_path / "fast_eval"
    texts = sentences()
    pairs = [
        {"sentence_good": a, "sentence_bad": b, "UID": "x"}
        for a, b in np.reshape(texts[:20], (10, 2))
    ]
    write_jsonl(full / "blimp_filtered" / "x.jsonl", pairs)
    write_jsonl(fast / "blimp_fast" / "x.jsonl", pairs[:4])
    # Lower-casing makes these tie.
    tied = [{"sentence_good": "dogs", "sentence_bad": "DOGS"}] * 200
    write_jsonl(full / "supplement_filtered" / "tied.jsonl", tied)
    ewok = {"Context1": "the dog", "Context2": "cats", "Target1": "runs .", "Domain": "d"}
    write_jsonl(full / "ewok_filtered" / "d.jsonl", [ewok])
    piqa = {
        "prompt": "dogs",
        "solution0": "run",
        "solution1": "runs",
        "label": 1,
        "example_id": "e",
    }
    write_jsonl(full / "global_piqa_nonparallel" / "eng.jsonl", [piqa])
    rng, columns = np.random.default_rng(0), (*COVARIATES, *EYE_TRACKING, SELF_PACED)
    words = [
        {
            "item": " ".join(text.split()[:n]),
            "word": text.split()[n],
            **{c: rng.random() for c in columns},
        }
        for text in texts[:40]
        for n in (1, 2)
    ]
    write_jsonl(full / "reading" / "words.jsonl", words)
    (full / "aoa").mkdir()
    norms = [{"word": "dog", **{month: month / 40 for month in range(16, 31)}}]
    pandas.DataFrame(norms).to_csv(full / "aoa" / "cdi_human.csv")
    (full / "aoa" / "cdi_childes.json").write_text('{"dog": ["the", "near the"]}')
    return tmp_path


def test_submit_writes_the_official_files_and_lists_what_is_missing(entry, data, cli):
    outcome = cli("submit", entry, "--data", data, "--json")
    done, folder = json.loads(outcome.out), entry / "submission" / "results" / "lr0_01"
    collated = json.loads((folder / "all_full_preds_and_fast_scores_causal.json").read_text())
    assert set(collated) == {
        *("blimp", "blimp_supplement", "ewok", "comps", "reading", "glue", "fast_eval_results"),
        *("entity_tracking_filtered", "global_piqa_parallel", "global_piqa_nonparallel"),
        *("aoa_surprisals", "aoa"),
    }
    assert collated["glue"] == {}
    absent = {"aoa_surprisals", "comps", "entity_tracking_filtered", "global_piqa_parallel"}
    assert {key for key, value in collated.items() if value is None} == absent
    assert {"glue", "comps", "entity_tracking", "ewok_fast"} < set(done["missing"])

    # Scored as the organisers do: by comparing texts with the gold ones.
    file = folder / "main/zero_shot/causal/blimp/blimp_filtered/predictions.json"
    assert json.loads(file.read_text()) == collated["blimp"]
    listed = collated["blimp"]["x"]["predictions"]
    assert [each["id"] for each in listed] == [f"x_{n}" for n in range(10)]
    right = [each["pred"] == gold for each, gold in zip(listed, sentences()[:20:2], strict=True)]
    assert 100 * np.mean(right) == pytest.approx(done["results"][0]["score"])
    tied = [each["pred"] for each in collated["blimp_supplement"]["tied"]["predictions"]]
    assert 70 < tied.count("dogs") < 130
    assert collated["ewok"]["d"]["predictions"][0]["pred"] in ("the dog runs .", "cats runs .")
    assert collated["global_piqa_nonparallel"]["e"]["predictions"][0]["id"] == "e_0"
    first, second = collated["reading"]["reading"]["predictions"][:2]
    assert math.isnan(first["prev_pred"])
    assert (second["id"], second["prev_pred"]) == (1, pytest.approx(first["pred"], abs=1e-5))

    curves = collated["fast_eval_results"]
    (early,) = firstwords.evaluate(
        entry / "milestones/chck_2M", data / "fast_eval/blimp_fast"
    ).results
    assert curves["blimp"][1] == {"x": early.score / 100}
    assert (curves["blimp"][4:], curves["ewok"]) == ([None] * 15, [None] * 19)
    assert list(curves["global_piqa_nonparallel"][0]) == ["global_piqa_nonparallel"]
    assert set(curves["reading"][0]) == {"spr", "rt"}
    assert (folder / "chck_4M/zero_shot/causal/blimp/blimp_fast/predictions.json").is_file()
    aoa = folder / "main/zero_shot/causal/AoA_word"
    assert json.loads((aoa / "aoa_score.json").read_text()) == collated["aoa"]
    steps = [row["step"] for row in json.loads((aoa / "surprisal.json").read_text())["results"]]
    assert (steps[::2], collated["aoa"]) == ([f"chck_{n}M" for n in range(1, 5)], {"aoa": 0})


@pytest.fixture
def hub(monkeypatch):
    api = mock.create_autospec(huggingface_hub.HfApi, instance=True)
    api.create_repo.return_value = huggingface_hub.RepoUrl("https://huggingface.co/me/tiny")
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: api)
    return api


def test_push_uploads_each_milestone_as_a_revision(entry, hub, cli):
    assert cli("push", entry, "tiny").out == "https://huggingface.co/me/tiny\n"
    expected = [
        mock.call.create_repo("tiny", private=True, exist_ok=True),
        mock.call.upload_folder(repo_id="me/tiny", folder_path=entry / "model", revision="main"),
    ]
    for name in ("chck_1M", "chck_2M", "chck_3M", "chck_4M"):
        folder = entry / "milestones" / name
        expected.append(mock.call.create_branch("me/tiny", branch=name, exist_ok=True))
        expected.append(
            mock.call.upload_folder(repo_id="me/tiny", folder_path=folder, revision=name)
        )
    assert hub.mock_calls == expected


def test_a_push_that_cannot_work_says_why(run, hub, tmp_path):
    with pytest.raises(InputError, match="is not a run"):
        firstwords.push(tmp_path, "me/tiny")
    with pytest.raises(InputError, match="owner/name"):
        firstwords.push(run, "https://huggingface.co/me/tiny")
    assert not hub.mock_calls
    hub.create_repo.side_effect = OSError("401 Unauthorized")
    with pytest.raises(FirstwordsError, match="401 Unauthorized"):
        firstwords.push(run, "me/tiny")


def test_submit_fine_tunes_for_the_glue_tasks_at_hand(run, tmp_path):
    shutil.copytree(run, own := tmp_path / "entry")
    rows = [{"premise": s, "hypothesis": "runs", "label": n % 2} for n, s in enumerate(sentences())]
    write_jsonl(tmp_path / "glue_filtered" / "rte.train.jsonl", rows[:30])
    write_jsonl(tmp_path / "glue_filtered" / "rte.valid.jsonl", rows[30:50])
    assert "glue" in firstwords.submit(own, data=tmp_path, finetune=False).missing
    done = firstwords.submit(own, data=tmp_path)
    glue = json.loads(done.file.read_text())["glue"]
    assert glue == json.loads((done.file.parent / "main/finetune/rte/predictions.json").read_text())
    right = [each["pred"] == n % 2 for n, each in enumerate(glue["rte"]["predictions"])]
    assert (len(right), 100 * np.mean(right)) == (20, pytest.approx(done.results[0].score))
    assert "mnli" in done.missing
    record = Run(own / "submission/glue/rte").record()
    assert (record["data"]["train_items"], record["data"]["dev_items"]) == (30, 20)
    assert done.results[0].tuned_on_test
