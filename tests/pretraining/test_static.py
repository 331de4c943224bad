"""The GPU's path, as far as a CPU can check it. With a GPU, these run there too."""

from dataclasses import dataclass, replace

import pytest
import torch
from tiny import (
    CPU,
    VARIANTS,
    gradients_of,
    jittered,
    random_batch,
    random_examples,
    tiny_learner,
    tiny_recipe,
    tiny_tokenizer,
    tiny_train_step,
    train_tiny,
)
from torch._dynamo.testing import CompileCounter

from firstwords.core.errors import InputError
from firstwords.extend import Causal
from firstwords.pretraining.learner import new_learner, new_train_step
from firstwords.pretraining.objectives.static_loss import StaticLoss
from firstwords.pretraining.recipe import packaged_recipes, read_recipe, resolve, with_size
from firstwords.text.batches.sampler import BatchSampler
from firstwords.training.device import Runtime
from firstwords.training.loop import prefetched
from firstwords.training.optimizers import CombinedOptimizer
from firstwords.training.schedule import Schedule
from firstwords.training.step import TrainStep

STATIC = [name for name in VARIANTS if name not in ("boot-bert", "t5")]
# One for each kind of network and loss, since tracing takes a second or two.
TRACED = [
    "roberta",
    "gpt-bert",
    "elc-weighted-output",
    "gpt2",
    "opt-alibi",
    "llama",
    "sprint-masked",
    "sprint",
]
SMALL = {
    "model.layers": 2,
    "model.width": 24,
    "model.heads": 2,
    "model.feed_forward": 32,
    "model.dropout": 0.0,
    "train.precision": "fp32",
    "train.micro_batch_tokens": 50,
}
on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def untraced(monkeypatch):
    """Takes the compiled step's branches, without the cost of tracing them."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)

    def call(self, packed, call=StaticLoss.__call__):
        with monkeypatch.context() as patch:
            patch.setattr(torch.compiler, "is_compiling", lambda: True)
            return call(self, packed)

    monkeypatch.setattr(StaticLoss, "__call__", call)


def assert_compiling_changes_nothing(recipe, learner):
    """Compare two steps' losses and gradients. Return whether the compiled loss was chosen."""

    def outcomes(compile):
        changed = replace(recipe, train=replace(recipe.train, compile=compile))
        train_step = new_train_step(learner, changed, CPU)
        assert train_step.runtime.compiled == compile
        return [outcome(train_step, seed) for seed in range(2)]

    plain = outcomes(False)
    try:
        compiled = outcomes(True)
    except InputError as error:
        assert "Set it to auto" in str(error)
        return False
    torch.testing.assert_close(compiled, plain, rtol=1e-4, atol=2e-5)
    return True


def static_train_step(variant, changes=None, device=CPU, **options):
    learner = tiny_learner(variant, changes)
    settings = tiny_recipe(variant, changes).train
    runtime = replace(Runtime.resolve(settings, CPU, learner), device=device, compiled=True)
    return TrainStep(learner, settings, runtime, 0, StaticLoss(learner, device, **options))


def outcome(train_step, seed=0):
    loss = train_step.gradients(random_examples(train_step.learner, seed=seed), 0)
    return {name: t.cpu() for name, t in {"loss": loss, **gradients_of(train_step.module)}.items()}


def batches(train_step, count):
    lengths = [[40, *range(1 + n % 3, 30)] for n in range(count)]
    return [random_batch(train_step.learner.model.tokenizer, each, 0) for each in lengths]


@pytest.mark.parametrize("variant", TRACED)
def test_one_graph_gives_the_plain_gradients(variant):
    changes = {"train.micro_batch_tokens": 1000}
    train_step = static_train_step(variant, changes, backend="eager", fullgraph=True)
    plain = outcome(tiny_train_step(variant, changes))
    torch.testing.assert_close(outcome(train_step), plain, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("variant", STATIC)
@pytest.mark.parametrize("rivals", [None, 40])
def test_every_variant_has_one_objective_compiled_or_not(variant, rivals, untraced):
    changes = {"objective.rivals": rivals, "train.micro_batch_tokens": 50}
    learner = tiny_learner(variant, changes)
    assert assert_compiling_changes_nothing(tiny_recipe(variant, changes), learner)


@pytest.mark.parametrize("name", sorted(packaged_recipes().keys() - {"ngram"}))
def test_every_packaged_recipe_has_one_objective_compiled_or_not(name, untraced):
    values = read_recipe(name)
    changes = (
        {**SMALL, "model.kind": "llama", "objective.kind": "causal"}
        if name == "continual"
        else SMALL
    )
    if name == "lstm":
        changes = {**changes, "model.heads": 1, "model.feed_forward": 1}
    recipe = resolve(
        with_size(values, "laptop" if "laptop" in values.get("sizes", ()) else None), changes
    )
    if recipe.objective.rivals:  # fewer than the tiny vocabulary has
        recipe = replace(recipe, objective=replace(recipe.objective, rivals=100))
    learner = jittered(new_learner(recipe, tiny_tokenizer().framed(recipe.objective.framing)))
    is_sampled = name.startswith("laptop") or name in ("strict-small", "lstm")
    assert (random_examples(learner).rivals is not None) == is_sampled
    can_compile = not name.startswith(("boot-bert", "t5"))
    assert assert_compiling_changes_nothing(recipe, learner) == can_compile


@dataclass(frozen=True, kw_only=True)
class Doubled(Causal):
    def loss_rule(self, examples, device):
        return super().loss_rule(replace(examples, weights=2 * examples.weights), device)


def test_an_own_rule_that_returns_ours_is_neither_compiled_nor_sampled_away(untraced):
    plain = tiny_learner("llama")
    own = Doubled(rivals=40).learner(plain.model)
    assert own(random_examples(own)).item() == pytest.approx(
        2 * plain(random_examples(plain)).item()
    )
    assert not assert_compiling_changes_nothing(tiny_recipe("llama"), own)


@pytest.mark.parametrize("quirk", ["capped logits", "mean over the batch", "unused parameter"])
def test_an_own_network_is_compiled_only_if_that_changes_nothing(quirk, untraced):
    learner = tiny_learner("llama")
    backbone = learner.backbone
    if quirk == "capped logits":
        backbone.logits = lambda hidden: type(backbone).logits(backbone, hidden).tanh()
    elif quirk == "mean over the batch":
        backbone.embedding.register_forward_hook(lambda _, __, x: x - x.mean(0))
    else:
        backbone.pooler = torch.nn.Linear(4, 4)
    is_compiled = assert_compiling_changes_nothing(tiny_recipe("llama"), learner)
    assert is_compiled == (quirk == "capped logits")


def test_the_backward_pass_compiles_too_with_dropout_and_bf16():
    changes = {"model.dropout": 0.1, "train.precision": "bf16", "model.layers": 1}
    train_step = static_train_step("gpt-bert", changes, backend="aot_eager", fullgraph=True)
    assert all(value.isfinite().all() and value.any() for value in outcome(train_step).values())


@pytest.mark.parametrize("variant", ["gpt-bert", "sprint"])
def test_other_batches_negatives_and_rates_need_no_new_graph(variant):
    counter = CompileCounter()
    train_step = static_train_step(variant, {"model.layers": 1}, backend=counter)
    for step, batch in enumerate(batches(train_step, 12)):
        train_step.step(batch, step, 12)
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("variant", "optimizer"), [("gpt-bert", "lamb"), ("gpt-bert", "muon"), ("sprint", "muon")]
)
def test_no_value_is_read_back_in_a_step(variant, optimizer, monkeypatch):
    """Tensors on the meta device have no values, so a step that needs one fails."""
    monkeypatch.setattr(Runtime, "autocast", lambda self: torch.autocast("cpu", enabled=False))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    monkeypatch.setattr(CombinedOptimizer, "_adamw", lambda self, groups: torch.optim.AdamW(groups))
    changes = {"train.optimizer": optimizer, "train.micro_batch_tokens": 400, "model.layers": 1}
    train_step = static_train_step(variant, changes, torch.device("meta"))
    report = train_step.step(batches(train_step, 1)[0], 3, 10)
    with pytest.raises(NotImplementedError, match="meta"):
        report.loss_and_norm.tolist()


def test_prefetched_inputs_equal_those_made_in_turn():
    made = batches(tiny_train_step("gpt-bert"), 6)

    class Listed:
        steps, batch = len(made), staticmethod(made.__getitem__)

    def inputs(ahead):
        train_step = tiny_train_step("gpt-bert")  # which has counted no targets yet
        with prefetched(train_step, BatchSampler(None, [Listed()]), ahead) as prepare:
            # The total changes on the way, as with --minutes.
            schedules = [Schedule.of(train_step.settings, total) for total in (4, 4, 4, 6, 6, 6)]
            return [prepare(*each).examples.inputs.tolist() for each in enumerate(schedules)]

    assert inputs(True) == inputs(False)


def test_what_cannot_be_compiled_is_refused_or_left_plain(corpus, tmp_path):
    unsuited = {name for name in VARIANTS if not StaticLoss.suits(tiny_learner(name))}
    assert unsuited == {"boot-bert", "t5"}
    with pytest.raises(InputError, match="Set it to auto"):
        train_tiny(corpus, tmp_path, "t5", {"train.compile": True})


@on_a_gpu
@pytest.mark.parametrize("variant", ["gpt-bert", "llama", "sprint"])
def test_graphs_on_a_gpu_give_the_gradients_of_the_cpu(variant):
    changes = {"train.precision": "fp32", "train.micro_batch_tokens": 60}
    train_step = static_train_step(variant, changes, torch.device("cuda"))
    plain = tiny_train_step(variant, changes)
    for seed in range(5):
        torch.testing.assert_close(
            outcome(train_step, seed), outcome(plain, seed), rtol=1e-2, atol=1e-3
        )


@on_a_gpu
def test_a_step_never_waits_for_the_gpu():
    train_step = static_train_step("gpt-bert", {"train.optimizer": "lamb"}, torch.device("cuda"))
    try:
        for step, batch in enumerate(batches(train_step, 10)):
            torch.cuda.set_sync_debug_mode("error" if step > 5 else "default")
            report = train_step.step(batch, step, 10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert report.loss_and_norm.isfinite().all()
