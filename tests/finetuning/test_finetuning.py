"""Fine-tuning, from the files to the exports."""

import json
import signal
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from labelled import KINDS, clauses, write_task
from tiny import (
    VARIANTS,
    assert_same_weights,
    contents_of,
    gradients_of,
    log_of,
    plain_train_step,
    signal_at,
    tiny_learner,
    tiny_tokenizer,
    write_jsonl,
)

import firstwords
from firstwords import InputError
from firstwords.core.errors import Stopped
from firstwords.finetuning.features import FeatureEncoder, Features
from firstwords.finetuning.learner import TaskLearner
from firstwords.finetuning.readers.items import Question
from firstwords.finetuning.task_model import new_task_model, open_task_model, stored_task
from firstwords.finetuning.tasks.named import GLUE
from firstwords.finetuning.tasks.qa import Qa
from firstwords.finetuning.tasks.registry import TASKS
from firstwords.hub.export import export
from firstwords.hub.locate import model_config
from firstwords.training.settings import TrainSettings


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """An untrained model of each design, a BERT, and an ELECTRA for those of other designs."""
    root = tmp_path_factory.mktemp("models")
    for variant in VARIANTS:
        export(
            tiny_learner(variant, {"model.dropout": 0.0}).model, root / variant.replace("-", "_")
        )
    shape = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "pad_token_id": 1}
    config = transformers.BertConfig(
        vocab_size=tiny_tokenizer().size, intermediate_size=32, **shape, **still
    )
    transformers.BertForMaskedLM(config).save_pretrained(root / "bert")
    config = transformers.ElectraConfig(
        vocab_size=tiny_tokenizer().size, intermediate_size=32, embedding_size=32, **shape, **still
    )
    transformers.ElectraForMaskedLM(config).save_pretrained(root / "electra")
    for name in ("bert", "electra"):
        tiny_tokenizer().save(root / name)
    return lambda variant: root / variant.replace("-", "_")


def untuned(folder, case, tmp_path, **settings):
    """A model with a jittered head, and some items of very different lengths."""
    torch.manual_seed(0)
    kind, changes = KINDS[case]
    task = TASKS.built_in[kind](**{key[5:]: value for key, value in changes.items()}, **settings)
    items = task.read(write_task(tmp_path, kind, count=6), "utf-8", True).items
    model = new_task_model(folder, model_config(folder), task.with_labels_from(items), False)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 / parameter.shape[-1] ** 0.5)
    return model.eval(), items


def features_of(model, items):
    return model.task.features(items, model.encoder, Counter())


def tune(model, case, folder, changes=None, **flags):
    kind, own = KINDS[case]
    files = {"train": write_task(folder, kind), "test": write_task(folder, kind, 50, seed=1)}
    how, own = {"epochs": 5, **files, **flags}, {"train.lr": 5e-3, **own}
    return firstwords.finetune(model, kind, folder / "run", set={**own, **(changes or {})}, **how)


@pytest.mark.parametrize("variant", ["roberta", "electra"])
@pytest.mark.parametrize("case", KINDS)
def test_each_task_is_learned_and_opens_again(run, folders, variant, case, tmp_path):
    done = tune(run if variant == "roberta" else folders(variant), case, tmp_path, epochs=12)
    (result,) = done.results
    assert result.score > 85 > result.baseline + 10
    assert len(result.rows) == result.items == 50
    (again,) = firstwords.evaluate(done.run, next(tmp_path.glob("*1.*"))).results
    assert again.rows == result.rows
    assert f"{result.score:.1f}" in (done.run / "model" / "README.md").read_text()


@pytest.mark.parametrize("case", ["classify", "qa", "tag"])
@pytest.mark.parametrize(
    "variant",
    [
        "roberta",
        "gpt2",
        "opt-projected",
        "llama",
        "gpt-bert",
        "boot-bert",
        "ltg-causal",
        "t5",
        "bert",
        "electra",
    ],
)
def test_logits_equal_those_of_the_auto_class(folders, variant, case, tmp_path, copied_code):
    model, items = untuned(folders(variant), case, tmp_path)
    model.save(folder := tmp_path / "tuned", "")
    auto = getattr(transformers, f"AutoModelFor{model.task.head_type}")
    theirs, report = auto.from_pretrained(folder, trust_remote_code=True, output_loading_info=True)
    assert not report["missing_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    config = model_config(folder)
    reopened = open_task_model(folder, stored_task(config), False).eval()
    features = features_of(reopened, items)
    together = reopened.network(Features.of(features).windows).split([f.reads for f in features])
    for item, feature, ours in zip(items, features, together, strict=True):
        answer = theirs(**tokenizer(*item.texts, return_tensors="pt"))
        if case == "qa":
            expected = torch.stack([answer.start_logits[0], answer.end_logits[0]], -1)
        else:
            expected = (
                answer.logits[0, feature.windows[0].output_positions]
                if case == "tag"
                else answer.logits
            )
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(ours, model.network(feature.windows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS)
def test_roles_are_the_same_alone_and_among_others(folders, variant, tmp_path):
    model, items = untuned(folders(variant), "siblings", tmp_path, predicates="gold")
    together = model.predict(items, Counter())
    assert together == [model.predict([item], Counter())[0] for item in items]
    assert any(frame.arguments for frames in together for frame in frames)


@pytest.mark.parametrize("case", KINDS)
def test_micro_batches_give_the_gradient_of_the_whole(folders, case, tmp_path):
    model, items = untuned(folders("roberta"), case, tmp_path, max_length=10)
    features, gradients = Features.of(features_of(model, items)), []
    for tokens in (1000, 12):
        settings = TrainSettings(steps=1, batch_size=6, micro_batch_tokens=tokens)
        train_step = plain_train_step(TaskLearner(model, None, []), settings)
        gradients.append({"loss": train_step.gradients(features, 0), **gradients_of(model)})
    largest = max(float(gradient.abs().max()) for gradient in gradients[0].values())
    torch.testing.assert_close(*gradients, atol=1e-5 * max(largest, 1), rtol=0)


WORDS = st.lists(
    st.sampled_from(["the", "dog", "Café", "zebra,", "猫", "\n"]), min_size=1, max_size=200
)


@given(WORDS, st.integers(0, 199), st.integers(1, 3))
def test_windows_cover_the_context_and_label_only_whole_answers(words, first, count):
    first, words = first % len(words), [*words, "end"]
    context, start = " ".join(words), sum(len(word) + 1 for word in words[:first])
    answer = " ".join(words[first : first + count]).strip() or "end"
    span = (start := context.index(answer, start), start + len(answer))
    task, encoder = Qa(max_answer_tokens=64), FeatureEncoder(tiny_tokenizer(), 64, False)
    (feature,) = task.features([Question(texts=("does", context), span=span)], encoder, Counter())
    assert max(len(window.ids) for window in feature.windows) <= 64
    covered = {n for window in feature.alignment for a, b in window.offsets for n in range(a, b)}
    assert covered >= {n for n, character in enumerate(context) if not character.isspace()}
    assert np.any(feature.gold)
    for number, (ends,) in enumerate(feature.gold):
        logits = [torch.zeros(len(window.ids), 2) for window in feature.windows]
        logits[number][ends, [0, 1]] = 5
        if any(ends):
            assert task.decoder(1).decode(torch.cat(logits), [feature]) == [span]


@pytest.mark.parametrize("head", ["published", "tuned"])
def test_the_tuned_head_learns_from_every_answer_and_the_published_from_the_first(head):
    context, answers = "the dog saw the big dog sleep", ("big dog", "dog", "a cat")
    item = Question(texts=("who", context), span=(16, 23), answers=answers)
    task, encoder = Qa(head=head), FeatureEncoder(tiny_tokenizer(), 64, False)
    (feature,) = task.features([item], encoder, Counter())
    ((start, offsets),), (gold,) = feature.alignment, feature.gold
    learned = [(offsets[first - start, 0], offsets[last - start, 1]) for first, last in gold]
    assert learned == ([(16, 23), (20, 23)] if head == "tuned" else [(16, 23)])
    logits = torch.randn(len(feature.windows[0].ids), 2)
    chances = logits.log_softmax(0)
    losses = torch.stack([-(chances[first, 0] + chances[last, 1]) / 2 for first, last in gold])
    torch.testing.assert_close(task.decoder(1).loss(logits, [feature]), losses.mean())


def test_what_is_cut_is_counted_and_every_word_is_tagged(run, tmp_path):
    for case, reason in [("classify", "truncated"), ("tag", "read_in_windows")]:
        (tmp_path / case).mkdir()
        (result,) = tune(run, case, tmp_path / case, {"task.max_length": 9}, epochs=1).results
        assert 0 < result.counts[reason] < 50 < result.counts[f"training_{reason}"]
    assert all(len(row["tags"].split()) == len(row["text"].split()) for row in result.rows)


def test_one_class_for_all_gets_a_warning_beside_the_baseline(run, tmp_path, cli):
    rows = [{"text": f"the dog {n}", "label": int(n % 10 == 0)} for n in range(100)]
    file = write_jsonl(
        tmp_path / "a.jsonl",
        [{**row, "text": "the dog" + " " * n + "runs"} for n, row in enumerate(rows[:30])],
    )
    test = write_jsonl(tmp_path / "b.jsonl", rows)
    flags = ["--task", "classify", "--train", file, "--test", test, "--out", tmp_path / "run"]
    outcome = cli("finetune", run, *flags, "--epochs", 20)
    assert "predicts 0 for every item; a trivial answer scores 90" in outcome.out
    assert "baseline" in outcome.out


def test_the_best_dev_epoch_is_kept_and_a_resume_changes_nothing(run, tmp_path, monkeypatch):
    # Here the dev labels are the opposite of those learned, so the best epoch is an early one.
    rows = [
        {
            "text": " ".join(word for part in parts for word in part),
            "label": ["many", "one"][plural],
        }
        for *parts, plural in clauses(40, 2)
    ]
    dev, whole, broken = write_jsonl(tmp_path / "dev.jsonl", rows), tmp_path / "a", tmp_path / "b"
    whole.mkdir(), broken.mkdir()
    done = tune(run, "classify", whole, dev=dev, epochs=8)
    scores = [row["scores"]["dev"] for row in log_of(done.run) if "scores" in row]
    assert firstwords.evaluate(done.run, dev).results[0].score == max(scores) > scores[-1]

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        signal_at(patch, 91, signal.SIGTERM)
        tune(run, "classify", broken, dev=dev, epochs=8)
    resumed = tune(run, "classify", broken, dev=dev, epochs=8)
    assert_same_weights(done.run, resumed.run)
    assert resumed.words_seen == done.words_seen
    before = contents_of(broken)
    with pytest.raises(InputError, match=r"train\.epochs is 8"):
        tune(run, "classify", broken, dev=dev, epochs=9)
    assert contents_of(broken) == before


def test_mistakes_are_named_before_anything_is_written(run, tmp_path):
    unseen = write_jsonl(
        tmp_path / "b.jsonl", [{"text": "a", "label": "one"}, {"text": "b", "label": "few"}]
    )
    other = write_task(tmp_path, "classify", 50, seed=1)
    for flags, message in [
        ({"test": unseen}, r"b\.jsonl, line 2: the label 'few' is unseen"),
        ({"dev": other}, "same items as the dev data"),
        ({"changes": {"task.order": 2}}, r"task\.order is not a setting"),
        ({"seeds": 0}, "--seeds"),
    ]:
        with pytest.raises(InputError, match=message):
            tune(run, "classify", tmp_path, **flags)
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="not fine-tuned"):
        firstwords.predict(run, "the dog")


def test_seeds_give_a_mean_and_a_spread(run, tmp_path):
    (result,) = tune(run, "qa", tmp_path, {"train.lr": 1e-5}, seeds=3, seed=4, epochs=1).results
    scores = [
        firstwords.evaluate(tmp_path / f"run/seed-{n}", tmp_path / "qa1.jsonl").results[0].score
        for n in (4, 5, 6)
    ]
    assert (result.score, result.spread) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert result.spread > 0
    assert len(result.rows) == 150


def test_adaptation_reads_the_training_text_alone(run, tmp_path):
    done = tune(run, "classify", tmp_path, {"adapt.policy": "80-10-10"}, adapt_epochs=1, epochs=1)
    texts = (done.run / "training_text.txt").read_text().split("\n\n")
    record = json.loads((done.run / "run.json").read_text())
    assert record["data"]["train_items"] - 3 < len(texts) <= record["data"]["train_items"] < 200
    assert "80-10-10" in (done.run / "adapted" / "recipe.yaml").read_text()
    (tmp_path / "again").mkdir()
    assert_same_weights(
        done.run, tune(done.run / "adapted", "classify", tmp_path / "again", epochs=1).run
    )


def test_glue_is_one_table(run, tmp_path, cli):
    texts = [" ".join(subject) for subject, *_ in clauses(30, 0)]
    for task in [*GLUE, "mnli-mm"]:
        rows = [
            {"sentence1": text, "sentence2": "runs", "label": n % 2} for n, text in enumerate(texts)
        ]
        write_jsonl(tmp_path / "data" / f"{task}.train.jsonl", rows[:20])
        write_jsonl(tmp_path / "data" / f"{task}.valid.jsonl", rows[20:])
    flags = ["--data", tmp_path / "data", "--epochs", 1, "--out", tmp_path / "run", "--json"]
    *tasks, mean = json.loads(cli("finetune", run, "--task", "glue", *flags).out)["results"]
    metrics = {result["task"]: result["metric"] for result in tasks}
    assert len(metrics) == 11
    assert {t: m for t, m in metrics.items() if m != "accuracy"} == {
        "cola": "mcc",
        "mrpc": "f1",
        "qqp": "f1",
    }
    assert mean["score"] == pytest.approx(
        np.mean([100 * tasks[0]["score"], *(t["score"] for t in tasks[1:])])
    )


def test_predict_labels_new_text(run, tmp_path, cli):
    models = {}
    for case in ("classify", "qa", "tag", "tree"):
        (tmp_path / case).mkdir()
        models[case] = tune(run, case, tmp_path / case, epochs=12).run
    text = "the old dogs find the box today"
    (row,) = json.loads(cli("predict", models["classify"], "--json", stdin=text).out)
    assert (row["text"], row["label"]) == (text, "many")
    (row,) = firstwords.predict(models["qa"], {"question": "what", "context": text, "id": 7})
    assert (row["answer"], text[row["start"] : row["end"]], row["id"]) == ("the box", "the box", 7)
    assert [row["tag"] for row in firstwords.predict(models["tag"], [text.split()])][2:4] == [
        "I-ARG0",
        "B-V",
    ]
    roles = {
        (row["predicate"], row["role"], row["argument"])
        for row in firstwords.predict(models["tree"], text)
    }
    assert roles == {
        ("find", "ARG0", "the old dogs"),
        ("find", "ARG1", "the box"),
        ("find", "ARGM-TMP", "today"),
    }
    assert "is fine-tuned" in cli("score", models["qa"], stdin=text).err
