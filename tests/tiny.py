"""Tiny forms of every architecture and objective, and helpers to train and compare them."""

import json
import signal
from collections import Counter
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch

import firstwords
from firstwords.core.settings import build
from firstwords.models.examples import Examples
from firstwords.pretraining.learner import new_learner
from firstwords.pretraining.recipe import read_recipe, resolve
from firstwords.text.batches.inputs import Batch
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import find_sources
from firstwords.text.corpus.synthetic import generate
from firstwords.text.tokenizer.fit import TokenizerSettings, fit_to_words
from firstwords.training.device import Runtime
from firstwords.training.step import TrainStep

CPU = torch.device("cpu")
TINY = {
    "model.width": 32,
    "model.heads": 2,
    "model.feed_forward": 48,
    "model.max_length": 112,
    "tokenizer.sentinels": 20,
    "train.batch_size": 8,
}


def _kinds(model, objective="masked", **settings):
    changes = {f"model.{name}": value for name, value in settings.items()}
    return {"model.kind": model, "objective.kind": objective, **changes}


VARIANTS = {
    "roberta": _kinds("roberta"),
    "roberta-pre-norm": _kinds("roberta-pre-norm"),
    "ltg-bert": {**_kinds("ltg-bert"), "objective.masking": "span", "train.optimizer": "lamb"},
    "ltg-causal": _kinds("ltg-bert", "causal"),
    **{
        f"elc-{variant}": _kinds("elc-bert", variant=variant)
        for variant in ("base", "zero", "normalized", "weighted-output")
    },
    "gpt-bert": {
        **_kinds("gpt-bert", "hybrid"),
        "objective.masked_share": 0.5,
        "objective.final_rate": 0.15,
        "train.average_decay": 0.99,
    },
    "boot-bert": {
        **_kinds("boot-bert", "bootstrap", decoder_layers=1),
        "objective.policy": "100-0",
    },
    "gpt2": _kinds("gpt2", "causal"),
    "opt": _kinds("opt", "causal"),
    "opt-projected": _kinds("opt", "causal", embedding_width=24),
    "opt-alibi": _kinds("opt", "causal", positions="alibi", embedding_width=24),
    "llama": {**_kinds("llama", "causal"), "train.optimizer": "muon"},
    "llama-tied": _kinds("llama", "causal", tied=True),
    "sprint": {**_kinds("sprint", "causal"), "objective.rivals": 100, "objective.end_share": 0.5},
    "sprint-windowed": {
        **_kinds("sprint", "causal", stems=True, window=12, slopes=[0.25, 0.01]),
        "objective.rivals": 100,
        "train.row_wise_lr_factor": 1,
        "train.clip": None,
    },
    "sprint-masked": _kinds("sprint", tied=True),
    "lstm": _kinds("lstm", "causal", heads=1, feed_forward=1),
    "t5": {**_kinds("t5", "span-corruption"), "train.optimizer": "adafactor"},
}
STOCK = ["roberta", "roberta-pre-norm", "gpt2", "opt", "opt-projected", "llama", "llama-tied", "t5"]


def tiny_changes(variant="roberta", changes=None):
    return {**TINY, **VARIANTS[variant], **(changes or {})}


def tiny_recipe(variant="roberta", changes=None):
    return resolve(read_recipe("demo"), tiny_changes(variant, changes))


def train_tiny(corpus, out, variant="roberta", changes=None, **flags):
    return firstwords.train(corpus, out, recipe="demo", set=tiny_changes(variant, changes), **flags)


def tiny_flags(changes=None):
    assignments = [f"--set={key}={value}" for key, value in tiny_changes(changes=changes).items()]
    return ["--recipe", "demo", *assignments]


@cache
def sentences():
    return generate(sentences=500, pairs_per_paradigm=1, seed=0)[0]


def fit(batches, settings):
    return fit_to_words(Counter(w for batch in batches for w in " ".join(batch).split()), settings)


@cache
def tiny_tokenizer():
    return fit([sentences()], TokenizerSettings(vocab_size=600, sentinels=20))


def tiny_learner(variant="roberta", changes=None, teachers=None, seed=0):
    recipe = tiny_recipe(variant, {"seed": seed, **(changes or {})})
    tokenizer = tiny_tokenizer().framed(recipe.objective.framing)
    return jittered(new_learner(recipe, tokenizer, teachers=teachers))


def jittered(learner):
    """Add noise to the weights, since fresh zeros and ones would hide mistakes."""
    with torch.no_grad():
        for parameter in learner.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return learner


def plain_train_step(learner, settings):
    return TrainStep(learner, settings, Runtime.resolve(settings, CPU, learner), seed=0)


def tiny_train_step(variant="roberta", changes=None, learner=None):
    learner = learner or tiny_learner(variant, changes)
    return plain_train_step(learner, tiny_recipe(variant, changes).train)


def random_batch(tokenizer, text_lengths, seed=0):
    rng = np.random.default_rng(seed)
    before, after = tokenizer.frame
    inputs = [[*before, *rng.choice(tokenizer.ordinary_ids, n), *after] for n in text_lengths]
    ids = np.concatenate(inputs)
    is_text = ~np.isin(ids, tokenizer.special_ids)
    return Batch(
        lengths=np.array([len(each) for each in inputs]),
        closed=np.ones(len(inputs), dtype=bool),
        ids=ids,
        is_text=is_text,
        word_starts=~is_text | np.roll(~is_text, 1) | (rng.random(len(ids)) < 0.6),
        places=np.arange(is_text.sum()),
        times_targeted=np.zeros_like(ids),
        words=sum(text_lengths),
    )


def random_examples(learner, text_lengths=(5, 40, 9, 1, 17, 12), seed=0):
    batch = random_batch(learner.model.tokenizer, text_lengths, seed)
    return learner.examples(batch, np.random.default_rng(seed), 0.0)


def one_sequence(ids):
    return Examples.unscored(np.array([len(ids)]), np.array(ids))


def read_corpus(paths, content=None, **settings):
    """Build a corpus. With `content`, that is first written to the one path."""
    if content is not None:
        paths.write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = build(CorpusSettings, settings)
    sources = find_sources(paths if isinstance(paths, list) else [paths], settings.by_age)
    return build_corpus(sources, settings)


def text_of(corpus):
    return "".join(f"{line}\n" for _, line in corpus.lines())


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def padded(examples, values, fill):
    sequences = torch.from_numpy(values).split(examples.lengths.tolist())
    return torch.nn.utils.rnn.pad_sequence(list(sequences), True, fill)


def gradients_of(module):
    return {n: p.grad.clone() for n, p in module.named_parameters() if p.grad is not None}


def weights_of(run):
    return safetensors.torch.load_file(run / "model" / "model.safetensors")


def assert_same_weights(first_run, second_run):
    torch.testing.assert_close(weights_of(first_run), weights_of(second_run), rtol=0, atol=0)


def log_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def assert_same_run(first, second):
    assert_same_weights(first, second)
    logs = [[{**row, "train_seconds": 0} for row in log_of(run)] for run in (first, second)]
    assert logs[0] == logs[1]


def signal_at(monkeypatch, stop, number=signal.SIGINT):
    """Raise a signal during step number `stop`, counted from 1."""
    run = TrainStep.run

    def signalled(self, inputs):
        if inputs.step == stop - 1:
            signal.raise_signal(number)
        return run(self, inputs)

    monkeypatch.setattr(TrainStep, "run", signalled)


def assert_resamplable(result):
    """The terms that `compare` resamples give the result's score."""
    (metric,) = result._item_statistics.metrics
    assert metric(np.ones(len(metric.terms))) == pytest.approx(result.score)


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
