"""The inputs that BabyLM's evaluator makes, against plain forward passes in transformers.

benchmarks/babylm_evaluator.py compares with the evaluator itself.
"""

import pytest
import torch
import transformers
from tiny import tiny_learner

from firstwords.evaluation.scoring.official import OfficialReadingScorer, OfficialScorer
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.hub.export import export


@pytest.fixture(params=["roberta", "gpt2"])
def both(request, tmp_path):
    """Our model, and its export's tokenizer and log-probabilities by position."""
    model = tiny_learner(request.param).eval().model
    export(model, tmp_path)
    head = "MaskedLM" if request.param == "roberta" else "CausalLM"
    theirs = (
        getattr(transformers, f"AutoModelFor{head}").from_pretrained(tmp_path).requires_grad_(False)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    return model, tokenizer, lambda ids: theirs(torch.tensor([ids])).logits[0].log_softmax(-1)


def total(scorer, stimulus):
    return next(scorer.score([stimulus])).total("sum")[0]


@pytest.mark.parametrize("prefix", ["", "the  dog"])
def test_a_token_counts_if_it_ends_within_the_text(both, prefix):
    model, tokenizer, logprobs = both
    sentence = f"{prefix} 7 zebras".strip()
    encoded, expected = tokenizer(sentence, return_offsets_mapping=True), 0
    ids = encoded["input_ids"]
    assert "\u0120" in tokenizer.convert_ids_to_tokens(ids)
    for t, (_, end) in enumerate(encoded["offset_mapping"]):
        if end > sentence.index("7"):
            masked = [*ids[:t], tokenizer.mask_token_id, *ids[t + 1 :]]
            at = logprobs(ids)[t - 1] if model.methods == ("causal",) else logprobs(masked)[t]
            expected += at[ids[t]].item()
    stimulus = Stimulus("7 zebras", prefix)
    assert total(OfficialScorer.of(model).for_surprisal(), stimulus) == pytest.approx(
        expected, abs=1e-3
    )
    assert total(Scorer.of(model), stimulus) != pytest.approx(expected, abs=0.1)


def test_reading_encodes_a_words_later_pieces_anew(both):
    model, tokenizer, logprobs = both
    expected = 0
    for context, piece in [("the dog", "\u0120sleeps"), ("the dog sleeps", "\u0120.")]:
        is_causal = model.methods == ("causal",)
        at = logprobs(tokenizer(context + ("" if is_causal else "<mask>" * 3))["input_ids"])
        expected += at[-1 if is_causal else -4][tokenizer.convert_tokens_to_ids(piece)].item()
    found = total(OfficialReadingScorer.of(model), Stimulus("sleeps.", "the dog"))
    assert found == pytest.approx(expected, abs=1e-3)
