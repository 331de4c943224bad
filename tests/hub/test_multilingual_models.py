"""BERT and XLM-R on our own layers, unknown tokens, and vocabularies that are extended."""

from collections import Counter

import pytest
import tokenizers
import torch
import transformers
from tiny import one_sequence, sentences, train_tiny
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

import firstwords
from firstwords import InputError
from firstwords.finetuning.features import Feature, Features
from firstwords.finetuning.networks import FallbackNetwork, PackedNetwork
from firstwords.finetuning.task_model import new_task_model
from firstwords.finetuning.tasks.classify import Classify
from firstwords.hub.locate import model_config
from firstwords.models.rows import pack
from firstwords.text.tokenizer.tokenizer import Tokenizer

CLASSES = {"bert": "Bert", "xlm-roberta": "XLMRoberta"}
FOREIGN = "ልጁ ውሃ ጠጣ።\nእናቱ ዳቦ ገዛች።\nthe ngqondo sees the ngqondo .\n"


def tokenizer_of(kind):
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    how = {"vocab_size": 90, "special_tokens": specials, "show_progress": False}
    if kind == "bert":
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=False)
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.decoder, trainer = decoders.WordPiece(), trainers.WordPieceTrainer(**how)
    else:
        backend = tokenizers.Tokenizer(models.Unigram())
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        backend.decoder = decoders.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **how)
    backend.train_from_iterator(sentences()[:300], trainer)
    framing = processors.BertProcessing if kind == "bert" else processors.RobertaProcessing
    backend.post_processor = framing(("</s>", 2), ("<s>", 0))
    return Tokenizer(backend)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")
    for kind, name in CLASSES.items():
        torch.manual_seed(0)
        tokenizer = tokenizer_of(kind)
        shape = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
        shape |= {"intermediate_size": 24, "pad_token_id": 1, "initializer_range": 0.3}
        shape |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        shape |= {"vocab_size": tokenizer.size, "type_vocab_size": 2 if kind == "bert" else 1}
        config = getattr(transformers, f"{name}Config")(**shape)
        transformers.AutoModelForPreTraining.from_config(config).save_pretrained(root / kind)
        tokenizer.save(root / kind)
    return root


@pytest.fixture
def foreign(tmp_path):
    (tmp_path / "foreign.txt").write_text("the dog sleeps .\n" + FOREIGN * 20, "utf-8")
    return tmp_path / "foreign.txt"


@torch.no_grad()
def states_and_logits(model, text):
    before, after = model.tokenizer.frame
    ids = [*before, *model.tokenizer.encode([text])[0].ids, *after]
    states = model.backbone(pack(one_sequence(ids), torch.device("cpu")))
    return ids, states, model.backbone.logits(states)


@pytest.mark.parametrize("kind", CLASSES)
def test_logits_equal_transformers_before_and_after_training(saved, kind, corpus, tmp_path):
    changes = {"train.batch_size": 4, "train.lr": 0.01}
    run = firstwords.train(corpus, tmp_path, init=saved / kind, steps=3, set=changes).run
    for folder in (saved / kind, run / "model"):
        ids, _, ours = states_and_logits(firstwords.load(folder), "the dog sleeps .")
        theirs = transformers.AutoModelForMaskedLM.from_pretrained(folder)
        assert type(theirs).__name__.startswith(CLASSES[kind])
        torch.testing.assert_close(ours, theirs(torch.tensor([ids])).logits[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", CLASSES)
def test_a_pair_classifier_trains_as_in_transformers(saved, kind, tmp_path):
    rows = "text1,text2,label\nthe dog,sleeps here,a\na cat sees,the dogs,b\n"
    (tmp_path / "a.csv").write_text(rows)
    items = Classify().read(tmp_path / "a.csv", "utf-8", True).items
    task, folder = Classify().with_labels_from(items), saved / kind
    model = new_task_model(folder, model_config(folder), task, False).eval()
    assert isinstance(model.network, PackedNetwork)
    model.save(tmp_path / "before", "")
    theirs = FallbackNetwork(tmp_path / "before", task.head_type, None, False).eval()
    if kind == "bert":
        pooler = transformers.AutoModel.from_pretrained(folder).pooler.dense.weight
        assert torch.equal(theirs.model.bert.pooler.dense.weight, pooler)

    first, second = (each.windows for each in task.features(items, model.encoder, Counter()))
    model.network.expect(Features.of([Feature(items[0], first)]))
    for network in (model.network, theirs):
        network(first).square().sum().backward()
        torch.optim.SGD(network.parameters(), 0.1).step()
    model.save(tmp_path / "after", "")
    exported = FallbackNetwork(tmp_path / "after", task.head_type, None, False).eval()
    for network in (model.network, exported):
        torch.testing.assert_close(network(second), theirs(second), atol=1e-4, rtol=0)


def test_the_first_releases_runs_stay_in_transformers(saved):
    task = Classify(labels=("a", "b"), reading_version=1)
    model = new_task_model(saved / "bert", model_config(saved / "bert"), task, False)
    assert isinstance(model.network, FallbackNetwork)


@pytest.mark.parametrize("kind", CLASSES)
def test_unknown_tokens_are_warned_of(saved, kind, foreign, tmp_path, capsys):
    def warning():
        return next((s for s in capsys.readouterr().err.splitlines() if "cannot spell" in s), "")

    firstwords.score(saved / kind, "the dog sleeps .")
    assert not warning()
    firstwords.score(saved / kind, ["the dog sleeps .", "ልጁ"])
    assert "'ልጁ'" in (said := warning()) and ": 1 of " in said and "--extend-vocabulary" in said
    firstwords.train(foreign, tmp_path / "run", init=saved / kind, steps=0)
    assert f"({foreign}, line 2)" in warning()
    (tmp_path / "a.txt").write_text(
        "".join(f"the{'e' * n} O\nልጁ B-X\n\n" for n in range(12)), "utf-8"
    )
    how = {"train": tmp_path / "a.txt", "epochs": 1, "adapt_epochs": 1}
    firstwords.finetune(saved / kind, "tag", tmp_path / "tags", **how)
    assert "a.txt, line " in warning()


@pytest.mark.parametrize("kind", [*CLASSES, "roberta-pre-norm", "gpt2", "sprint"])
def test_new_pieces_change_nothing_else(saved, kind, corpus, foreign, tmp_path, copied_code):
    if kind not in CLASSES:
        train_tiny(corpus, saved / kind, kind, steps=3)
    how = {"init": saved / kind, "extend_vocabulary": 60, "steps": 0}
    run = firstwords.train(foreign, tmp_path / "run", **how).run
    old, new = firstwords.load(saved / kind), firstwords.load(run)
    size, vocabulary = old.vocabulary.size, new.tokenizer.backend.get_vocab()
    assert size < new.vocabulary.size == new.tokenizer.size <= size + 60
    assert old.tokenizer.backend.get_vocab().items() < vocabulary.items()

    compared = 0
    for text in sentences()[:40]:
        (ids, states, logits), after = (states_and_logits(each, text) for each in (old, new))
        if max(after[0]) < size:
            compared += 1
            assert after[0] == ids and torch.equal(after[1], states)
            torch.testing.assert_close(after[2][:, :size], logits, atol=1e-5, rtol=0)
    assert compared

    for word in FOREIGN.split():
        (pieces,) = new.tokenizer.encode([word])
        assert new.tokenizer.unknown_id not in pieces.ids and len(pieces) <= 2
    assert firstwords.train(foreign, tmp_path / "run", **how).run == run
    assert firstwords.train(foreign, tmp_path / "more", init=run, steps=1).steps == 1
    assert firstwords.load(tmp_path / "more").vocabulary.size == new.vocabulary.size
    assert len(
        transformers.AutoTokenizer.from_pretrained(run / "model", trust_remote_code=True)
    ) == len(vocabulary)


def test_a_new_piece_starts_from_the_mean_of_its_old_pieces(run, foreign, tmp_path):
    more = firstwords.train(foreign, tmp_path / "run", init=run, extend_vocabulary=60, steps=0).run
    old, new = firstwords.load(run), firstwords.load(more)
    pieces, (piece,) = (each.tokenizer.encode(["ngqondo"])[0].ids for each in (old, new))
    assert len(pieces) > 2
    expected = old.backbone.embedding.weight[pieces].mean(0)
    torch.testing.assert_close(new.backbone.embedding.weight[piece], expected)
    with pytest.raises(InputError, match="model of --init"):
        firstwords.train(foreign, tmp_path / "new", extend_vocabulary=5)
