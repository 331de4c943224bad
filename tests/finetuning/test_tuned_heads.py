"""The tuned heads: their parts against independent answers, their defaults and their exports."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from itertools import product
from zlib import crc32

import numpy as np
import pytest
import torch
import transformers
import yaml
from hypothesis import given
from hypothesis import strategies as st
from labelled import write_task
from tiny import (
    assert_same_weights,
    gradients_of,
    plain_train_step,
    signal_at,
    tiny_learner,
    tiny_tokenizer,
)
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

import firstwords
from firstwords import InputError
from firstwords.core.errors import Stopped
from firstwords.finetuning.features import Features
from firstwords.finetuning.learner import FeatureSampler, TaskLearner
from firstwords.finetuning.readers.tag_schemes import neighbouring_tags, tag_spans
from firstwords.finetuning.recipe import finetune_recipe
from firstwords.finetuning.task_model import new_task_model
from firstwords.finetuning.tasks.named import TaskSetup, settings_of
from firstwords.finetuning.tasks.registry import TASKS
from firstwords.finetuning.tuned_network import describe_tokens
from firstwords.hub.export import export
from firstwords.hub.locate import model_config
from firstwords.models.chain_crf import log_partition, max_marginals, path_score
from firstwords.models.word_encoder import BiLstm, Layout
from firstwords.models.words import WordFinder, spelling_hashes
from firstwords.training.settings import TrainSettings

SMALL = {"task.head_width": 32, "train.batch_size": 8, "train.compile": False}
NAMES = ["Olúwatóyìn", "eKapa", "Zuma-Smith", "Ẹ̀gbá", "Ito"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for variant in ("sprint", "sprint-masked", "roberta", "gpt2", "llama", "t5"):
        export(
            tiny_learner(variant, {"model.dropout": 0.0}).model, root / variant.replace("-", "_")
        )
    return lambda variant: root / variant.replace("-", "_")


def jittered_model(folder, kind, file):
    torch.manual_seed(0)
    task = TASKS.built_in[kind](head="tuned", head_width=16, head_dropout=0, word_dropout=0)
    items = task.read(file, "utf-8", True).items
    model = new_task_model(folder, model_config(folder), task.with_labels_from(items), False)
    features = Features.of(model.task.features(items, model.encoder, Counter()))
    model.network.expect(features)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return model.eval(), features


def write_pairs(folder):
    rows = ["text1,text2,label", "the dog runs,the dogs run,a", "a cat,the king likes a cat .,b"]
    (folder / "pairs.csv").write_text("\n".join(rows))
    return folder / "pairs.csv"


def write_entities(folder, count, seed):
    """Names that take several pieces, some after a bare space. Only `to` marks a place."""
    rng, sentences = np.random.default_rng(seed), []
    for _ in range(count):
        first, last, place = rng.choice(NAMES, 3)
        person = [(first, "B-PER"), (last, "I-PER")][: rng.integers(1, 3)]
        places = [(place, "B-LOC"), (last, "I-LOC")][: rng.integers(1, 3)]
        words = [("the", "O"), *person, ("runs", "O"), ("to", "O"), *places, (".", "O")]
        sentences.append("".join(f"{word}\t{tag}\n" for word, tag in words))
    (folder / f"names{seed}.txt").write_text("\n".join(sentences), "utf-8")
    return folder / f"names{seed}.txt"


def test_the_crf_equals_enumeration():
    torch.manual_seed(0)
    chain = emissions, transitions, _ = (
        torch.randn(3, 4, 3),
        torch.randn(3, 3),
        torch.tensor([4, 1, 3]),
    )
    sums, marginals = log_partition(*chain), max_marginals(*chain)
    last_paths = path_score(*chain, torch.full((3, 4), 2))
    for row, length in enumerate([4, 1, 3]):
        paths = torch.tensor(list(product(range(3), repeat=length)))
        emitted = emissions[row, torch.arange(length), paths].sum(1)
        scores = emitted + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
        torch.testing.assert_close((sums[row], last_paths[row]), (scores.logsumexp(0), scores[-1]))
        for word, tag in product(range(length), range(3)):
            best = scores[paths[:, word] == tag].max() - scores.max()
            torch.testing.assert_close(marginals[row, word, tag], best)


def test_the_bilstm_equals_that_of_pytorch_on_packed_sequences():
    ours, theirs, counts = BiLstm(8), torch.nn.LSTM(8, 4, bidirectional=True), [3, 7, 1]
    reverse = {f"{name}_reverse": w for name, w in ours.leftward.state_dict().items()}
    theirs.load_state_dict(ours.rightward.state_dict() | reverse)
    x = torch.randn(sum(counts), 8)
    expected = unpack_sequence(theirs(pack_sequence(x.split(counts), enforce_sorted=False))[0])
    torch.testing.assert_close(ours(x, Layout(np.array(counts), x.device)), torch.cat(expected))


def words_of(*inputs):
    finder = WordFinder(tiny_tokenizer().size)
    finder.describe(*describe_tokens(tiny_tokenizer()))
    rows = [tiny_tokenizer().backend.encode(*texts).ids for texts in inputs]
    return finder(torch.tensor([n for row in rows for n in row]), np.array(list(map(len, rows))))


TEXTS = st.lists(
    st.sampled_from(["the", "dogs", "café", "ẹ̀gbá", "ngo2019", ",", "("]), min_size=1, max_size=6
)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3))
def test_words_and_the_two_texts_are_found_from_the_ids_alone(pairs):
    words = words_of(*([" ".join(text) for text in pair] for pair in pairs))
    found = zip(words.sequences, words.in_second, words.texts, strict=True)
    assert [each for each in found if each[2]] == [
        (number, is_second, word)
        for number, pair in enumerate(pairs)
        for is_second, text in enumerate(pair)
        for word in text
    ]


def test_punctuation_is_a_word_with_or_without_spaces():
    assert words_of(["(eKapa, dogs)."]).texts == words_of(["( eKapa , dogs ) ."]).texts


def test_a_word_after_a_hyphen_is_marked():
    words = words_of(["e-east e - east"])
    assert [w for w, marked in zip(words.texts, words.is_attached, strict=True) if marked] == [
        "east"
    ]


def test_the_spelling_features_are_those_that_exports_were_trained_with():
    named = [
        "éko",
        "eko",
        "ko",
        "xXx",
        "xXx",
        "e",
        "e",
        "o",
        "ek",
        "ko",
        "eko",
        "eko",
        "eko",
        "eko",
    ]
    ngrams = ["<ek", "eko", "ko>", "<eko", "eko>", "<eko>", "<ko", "<ko>"]
    expected = [*enumerate(named), *((14, ngram) for ngram in ngrams)]
    assert spelling_hashes("éKo").tolist() == [n << 32 | crc32(s.encode()) for n, s in expected]


def test_a_span_goes_on_over_a_word_s_other_tokens():
    tags = ["O", "B-X", "I-X", "B-Y"]
    assert neighbouring_tags(tags) == ([0, 2, 2, 3], [0, 0, 2, 0])


@pytest.mark.parametrize("kind", ["classify", "qa", "tag", "srl"])
def test_each_task_is_learned_by_default_and_opens_again(folders, kind, tmp_path):
    files = {"train": write_task(tmp_path, kind), "test": write_task(tmp_path, kind, 50, seed=1)}
    done = firstwords.finetune(
        folders("sprint"), kind, tmp_path / "run", epochs=4, set=SMALL, **files
    )
    assert model_config(done.run)["firstwords"]["task"]["head"] == "tuned"
    assert done.results[0].score > 85 > done.results[0].baseline + 10
    assert firstwords.evaluate(done.run, files["test"]).results[0].rows == done.results[0].rows


@pytest.mark.parametrize(
    ("variant", "case"),
    [
        *product(["sprint-masked"], ["classify", "pairs", "qa", "tag"]),
        *[("sprint", "pairs"), ("roberta", "tag"), ("llama", "qa"), ("gpt2", "classify")],
    ],
)
def test_logits_equal_those_of_the_auto_class_with_padding(
    folders, variant, case, tmp_path, copied_code
):
    file = write_pairs(tmp_path) if case == "pairs" else write_task(tmp_path, case, 6)
    model, features = jittered_model(folders(variant), case.replace("pairs", "classify"), file)
    model.save(folder := tmp_path / "tuned", "")
    auto = getattr(transformers, f"AutoModelFor{model.task.head_type}")
    theirs, report = auto.from_pretrained(folder, trust_remote_code=True, output_loading_info=True)
    assert not report["missing_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    texts = list(map(list, zip(*(feature.item.texts for feature in features.members), strict=True)))
    alone = torch.cat([model.network([window]) for window in features.windows])
    for side in ("left", "right"):
        inputs = tokenizer(*texts, padding=True, padding_side=side, return_tensors="pt")
        answer = theirs(**inputs)
        logits = torch.stack(answer[:2], -1) if case == "qa" else answer.logits
        if case in ("qa", "tag"):
            rows = zip(logits, inputs.attention_mask.bool(), features.windows, strict=True)
            logits = torch.cat([row[real][w.output_positions] for row, real, w in rows])
        torch.testing.assert_close(logits, alone, atol=2e-4, rtol=0)


@pytest.mark.parametrize("kind", ["classify", "qa", "tag"])
def test_micro_batches_give_the_gradient_of_the_whole(folders, kind, tmp_path):
    model, features = jittered_model(folders("sprint"), kind, write_task(tmp_path, kind, 6))
    gradients = []
    for tokens in (1000, 12):
        settings = TrainSettings(steps=1, batch_size=6, micro_batch_tokens=tokens)
        train_step = plain_train_step(TaskLearner(model, None, []), settings)
        gradients.append({"loss": train_step.gradients(features, 0), **gradients_of(model)})
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


CARD_SCRIPT = """
import json, sys
sentences, raw = json.loads(sys.argv[1])
spans = tagger(raw, aggregation_strategy="simple", ignore_labels=["O"])
print(json.dumps([[tag(words) for words in sentences],
                  [[span["entity_group"], raw[span["start"] : span["end"]]] for span in spans]]))
"""


def card_code(run):
    code = re.search(r"```python\n(.*?)```", (run / "model/README.md").read_text(), re.DOTALL)[1]
    return code.replace("path/to/this/folder", (run / "model").as_posix())


@pytest.mark.parametrize("variant", ["sprint", "roberta", "gpt2"])
def test_the_card_s_call_gives_the_tags_that_were_scored(folders, variant, tmp_path, copied_code):
    """The model is hardly trained, so that the pieces of a word disagree."""
    files = {"train": write_entities(tmp_path, 20, 0), "test": write_entities(tmp_path, 8, 1)}
    done = firstwords.finetune(
        folders(variant), "tag", tmp_path / "run", set={"train.steps": 2}, **files
    )
    exec(card_code(done.run), names := {})
    rows = done.results[0].rows
    assert [" ".join(names["tag"](row["text"].split())) for row in rows] == [
        r["tags"] for r in rows
    ]


def test_transformers_4_gives_the_same_tags_and_finds_spans_in_raw_text(folders, tmp_path):
    if not os.environ.get("FIRSTWORDS_TRANSFORMERS4"):
        pytest.skip("FIRSTWORDS_TRANSFORMERS4 is not set; `make test` installs that version")
    files = {"train": write_entities(tmp_path, 80, 0), "test": write_entities(tmp_path, 8, 1)}
    done = firstwords.finetune(
        folders("sprint"), "tag", tmp_path / "run", epochs=6, set=SMALL, **files
    )
    rows, raw = done.results[0].rows, "the Olúwatóyìn Ẹ̀gbá runs to Zuma-Smith."
    given = json.dumps([[row["text"].split() for row in rows], raw])
    paths = {"PYTHONPATH": os.environ["FIRSTWORDS_TRANSFORMERS4"], "HF_HOME": str(tmp_path)}
    command = [sys.executable, "-c", card_code(done.run) + CARD_SCRIPT, given]
    ran = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    tags, spans = json.loads(ran.stdout)
    assert tags == [row["tags"].split() for row in rows]
    assert any(map(tag_spans, tags))
    assert spans == [["PER", "Olúwatóyìn Ẹ̀gbá"], ["LOC", "Zuma-Smith"]]


@pytest.mark.parametrize(
    ("task", "variant", "changes", "head"),
    [
        ("tag", "sprint", {}, "tuned"),
        ("tag", "sprint", {"task.head": "published"}, "published"),
        ("tag", "roberta", {}, "published"),
        ("qamr", "sprint", {}, "published"),
        ("pos", "sprint", {}, "published"),
        ("classify", "sprint", {"task.kind": "babylm-classify"}, "published"),
        ("rte", "roberta", {"task.head": "tuned"}, "tuned"),
    ],
)
def test_the_head_comes_with_its_settings(folders, task, variant, changes, head, tmp_path):
    setup = TaskSetup(task, settings_of(task), tmp_path, None, {})
    recipe = finetune_recipe("model", model_config(folders(variant)), setup, changes)
    assert (recipe.task.head, recipe.train.optimizer) == (
        head,
        {"tuned": "muon"}.get(head, "adamw"),
    )
    assert bool(recipe.task.labels) == (task == "rte")


def test_what_cannot_work_is_refused(folders, tmp_path, cli):
    how = {"task": "tag", "out": tmp_path / "run", "train": write_task(tmp_path, "tag")}
    with pytest.raises(InputError, match="Give --head published"):
        firstwords.finetune(folders("t5"), head="tuned", **how)
    with pytest.raises(InputError, match="would change nothing, since the head is published"):
        firstwords.finetune(
            folders("sprint"), head="published", set={"task.word_dropout": 0}, **how
        )
    outcome = cli(
        "finetune", folders("sprint"), *(f"--{k}={v}" for k, v in how.items()), "--head=x"
    )
    assert outcome.code == 2
    assert "'published' or 'tuned'" in outcome.err
    assert not how["out"].exists()


def test_a_stopped_run_ends_as_an_unbroken_one(folders, tmp_path, monkeypatch):
    how = {"train": write_task(tmp_path, "tag", 40), "epochs": 2, "set": SMALL}
    whole = firstwords.finetune(folders("sprint"), "tag", tmp_path / "whole", **how)
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 7)
        firstwords.finetune(folders("sprint"), "tag", tmp_path / "broken", **how)
    assert_same_weights(
        whole.run, firstwords.finetune(folders("sprint"), "tag", tmp_path / "broken", **how).run
    )


def test_a_run_from_before_there_was_a_choice_keeps_its_head(folders, tmp_path):
    how = {"train": write_task(tmp_path, "tag", 20), "epochs": 1}
    done = firstwords.finetune(folders("sprint"), "tag", tmp_path / "run", head="published", **how)
    with pytest.raises(InputError, match=r"task\.head"):
        firstwords.finetune(folders("sprint"), "tag", done.run, **how)
    recipe = yaml.safe_load((done.run / "recipe.yaml").read_text())
    del recipe["task"]["head"]
    (done.run / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    assert firstwords.finetune(folders("sprint"), "tag", done.run, **how).results == done.results


def test_further_fine_tuning_starts_from_the_tuned_head(folders, tmp_path):
    file = write_task(tmp_path, "tag", 20)
    first = firstwords.finetune(
        folders("sprint"), "tag", tmp_path / "a", train=file, epochs=1, set=SMALL
    )
    second = firstwords.finetune(
        first.run, "tag", tmp_path / "b", train=file, set={"train.steps": 0}
    )
    assert_same_weights(first.run, second.run)


def test_batches_by_length_still_hold_each_item_once_an_epoch(folders, tmp_path):
    _, features = jittered_model(folders("sprint"), "tag", write_task(tmp_path, "tag", 50))
    settings, padding = TrainSettings(epochs=1, batch_size=4), []
    for by_length in (False, True):
        sampler = FeatureSampler(features.members, settings, 0, by_length)
        batches = [sampler.batch(step) for step in range(sampler.steps)]
        assert sorted(id(f) for b in batches for f in b.members) == sorted(
            map(id, features.members)
        )
        padding.append(sum((batch.sizes.max() - batch.sizes).sum() for batch in batches))
    assert padding[1] < padding[0] / 2


def test_a_study_s_tuned_stage_runs_once(corpus, tmp_path, in_this_process, no_drawing):
    """Its plan is made before there is a model, which decides the head."""
    first = {"train": str(corpus), "size": "tiny", "steps": 1, "set": {"train.compile": False}}
    tags = {"finetune": "tag", "train": str(write_task(tmp_path, "tag", 20)), "epochs": 1}
    design = {"recipe": "laptop-encoder", "seeds": 1, "stages": {"first": first, "tags": tags}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    for _ in range(2):
        firstwords.study(tmp_path / "study.yaml", tmp_path / "study")
    assert len(in_this_process) == 2
    (config,) = (tmp_path / "study").rglob("finetune-*/model/config.json")
    assert "tuned_head" in json.loads(config.read_text())["firstwords"]
