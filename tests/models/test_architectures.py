"""What holds for every architecture."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from tiny import CPU, STOCK, VARIANTS, padded, random_examples, tiny_learner, tiny_train_step

from firstwords.hub.export import export
from firstwords.hub.registry import converter_for
from firstwords.models.gpt import alibi_slopes
from firstwords.models.registry import ARCHITECTURES
from firstwords.models.rows import pack
from firstwords.pretraining.objectives.registry import OBJECTIVES
from firstwords.pretraining.recipe import count_parameters, read_recipe, resolve, with_size

every_variant = pytest.mark.parametrize("variant", VARIANTS)


def states(learner, examples):
    return learner.backbone.eval()(pack(examples, CPU))


def test_the_variants_cover_every_architecture_and_objective():
    # An n-gram model takes no steps, and these two have RoBERTa's layers. All have their own tests.
    others = {"ngram", "bert", "xlm-roberta"}
    assert others | {v["model.kind"] for v in VARIANTS.values()} == set(ARCHITECTURES.built_in)
    assert {v["objective.kind"] for v in VARIANTS.values()} == set(OBJECTIVES.built_in)


@pytest.mark.parametrize(
    ("name", "size", "changes", "published"),
    [
        ("babyberta", None, {}, 8_524_032),
        ("babyberta", None, {"tokenizer.vocab_size": 50_265}, 19_336_793),
        ("roberta", None, {}, 124_697_433),
        ("ltg-bert", "base", {}, 98_229_760),
        ("ltg-bert", "small", {}, 23_799_552),
        ("ltg-bert", "xs", {}, 8_533_888),
        ("elc-bert", "small", {}, 23_799_552 + 78),
        ("elc-bert", "base", {"model.variant": "weighted-output"}, 98_229_760 + 78 + 13),
        ("gpt-bert", "small", {}, 29_892_164),
        ("gpt-bert", "base", {}, 119_454_532),
        ("baby-llama", None, {}, 58_343_936),
        ("gpt2", None, {"tokenizer.vocab_size": 50_257}, 124_439_808),
        ("opt", None, {"tokenizer.vocab_size": 50_272}, 125_239_296),
        ("t5", None, {"tokenizer.vocab_size": 32_128}, 222_903_552),
    ],
)
def test_parameter_counts_are_the_published_ones(name, size, changes, published):
    assert count_parameters(resolve(with_size(read_recipe(name), size), changes)) == published


@pytest.mark.parametrize(
    ("width", "layers", "millions"),
    [(192, 1, 0.74), (384, 4, 7.69), (768, 8, 56.7), (1536, 24, 682)],
)
def test_the_size_grid_has_the_counts_of_steuer_et_al(width, layers, millions):
    shape = {"model.width": width, "model.layers": layers, "model.feed_forward": 4 * width}
    recipe = resolve(with_size(read_recipe("opt"), "grid"), shape)
    without_tokens = count_parameters(recipe) - 768 * recipe.tokenizer.vocab_size
    assert without_tokens / 1e6 == pytest.approx(millions, rel=0.003)


@pytest.mark.parametrize("variant", STOCK)
def test_loss_and_gradients_equal_transformers(variant, tmp_path):
    train_step = tiny_train_step(variant)
    model, examples = train_step.learner.model, random_examples(train_step.learner)
    export(model, tmp_path / "model")
    converter = converter_for(model.architecture)
    theirs = getattr(transformers, converter.class_name).from_pretrained(tmp_path / "model").eval()

    def tensors(part):
        return padded(part, part.inputs, model.vocabulary.pad), padded(part, part.inputs * 0 + 1, 0)

    logits = theirs(**_transformers_arguments(examples, tensors)).logits
    labels = padded(examples, np.where(examples.weights > 0, examples.targets, -100), -100)
    expected = F.cross_entropy(logits.mT, labels)
    expected.backward()

    torch.testing.assert_close(train_step.gradients(examples, 0), expected, rtol=0, atol=1e-4)
    ours = converter.to_transformers({n: p.grad for n, p in model.backbone.named_parameters()})
    if variant == "roberta-pre-norm":
        del ours["lm_head.bias"]  # a spare copy, which transformers 5 does not use and 4 ties
    assert len(ours) == sum(weight.grad is not None for weight in theirs.parameters())
    for name, gradient in ours.items():
        torch.testing.assert_close(gradient, theirs.get_parameter(name).grad, rtol=1e-4, atol=1e-5)


def _transformers_arguments(examples, tensors):
    names = ("input_ids", "attention_mask")
    arguments = dict(zip(names, tensors(examples.source or examples), strict=True))
    if examples.source:
        arguments["decoder_input_ids"] = tensors(examples)[0]
    return arguments


@every_variant
def test_packed_inputs_do_not_see_each_other(variant):
    learner = tiny_learner(variant)
    examples = random_examples(learner)
    assert len(pack(examples, CPU).allowed) < len(examples)
    alone = [states(learner, examples.select(np.array([i]))) for i in range(len(examples))]
    torch.testing.assert_close(states(learner, examples), torch.cat(alone), rtol=0, atol=1e-4)


@every_variant
def test_causal_inputs_and_only_those_hide_the_future(variant):
    learner = tiny_learner(variant)
    examples = random_examples(learner, (20, 40, 14, 19))
    lasts = np.cumsum(examples.lengths) - 1
    inputs = examples.inputs.copy()
    inputs[lasts] = 300
    change = states(learner, examples) - states(learner, replace(examples, inputs=inputs))
    for causal, part in zip(examples.causal, change.split(examples.lengths.tolist()), strict=True):
        assert part[-1].abs().max() > 1e-3
        assert (part[:-1].abs().max() == 0) == causal


@every_variant
def test_computing_only_the_targets_changes_nothing(variant):
    learner = tiny_learner(variant)
    examples = random_examples(learner)
    chosen = np.arange(len(examples.inputs)) % 3 == 1
    some = learner.backbone.at_targets(replace(examples, weights=chosen.astype(np.float32)))
    torch.testing.assert_close(some, states(learner, examples)[chosen], rtol=0, atol=1e-5)


@every_variant
def test_bf16_gives_nearly_the_gradient_of_fp32(variant):
    flat = []
    for precision in ("fp32", "bf16"):
        train_step = tiny_train_step(variant, {"train.precision": precision, "model.dropout": 0.1})
        train_step.gradients(random_examples(train_step.learner, (100, 90, 100, 80, 30)), 0)
        flat.append(torch.cat([p.grad.flatten() for p in train_step.parameters]))
    assert not torch.equal(*flat)
    assert F.cosine_similarity(*flat, dim=0) > 0.99


def test_alibi_has_the_published_slopes():
    exponents = [1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5]
    assert alibi_slopes(12) == pytest.approx([2**-e for e in exponents])


def test_alibi_equals_transformers_given_its_bias(tmp_path):
    alibi, learned = tiny_learner("opt-alibi"), tiny_learner("opt-projected")
    zeros = torch.zeros_like(learned.backbone.positions.weight)
    learned.backbone.load_state_dict({**alibi.backbone.state_dict(), "positions.weight": zeros})
    export(learned.model, tmp_path / "model")
    theirs = transformers.OPTForCausalLM.from_pretrained(tmp_path / "model")
    examples = random_examples(alibi, (30,))
    behind = torch.arange(31)[:, None] - torch.arange(31)
    bias = (-torch.tensor([2**-4, 2**-8])[:, None, None] * behind).masked_fill(behind < 0, -1e9)
    for layer in theirs.model.decoder.layers:
        layer.self_attn.register_forward_pre_hook(
            lambda _, a, kw: (a, {**kw, "attention_mask": bias[None]}), with_kwargs=True
        )
    expected = theirs(torch.from_numpy(examples.inputs)[None]).logits[0]
    ours = alibi.backbone.logits(states(alibi, examples))
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4)
