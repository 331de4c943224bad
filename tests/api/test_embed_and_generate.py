"""`embed` and `generate`, against transformers."""

from collections import Counter

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from experiments import write_csv
from scipy import stats
from tiny import tiny_learner, tiny_tokenizer

import firstwords
from firstwords import InputError
from firstwords.hub.export import export

TEXTS = ["the zebras sleep", "a dog near the tree sleeps today ."]


def assert_embeds_as(network, folder):
    tokenizer = firstwords.load(folder).tokenizer.backend
    words, sentences = (
        firstwords.embed(folder, TEXTS, by=by, layers="all") for by in ("word", "sentence")
    )
    vectors = iter(words.vectors)
    for text, sentence in zip(TEXTS, sentences.vectors, strict=True):
        encoding = tokenizer.encode(text)
        states = network(torch.tensor([encoding.ids]), output_hidden_states=True).hidden_states
        states = torch.cat(states).detach().transpose(0, 1).numpy()  # [T, layers, D]
        owners = np.array([-1 if word is None else word for word in encoding.word_ids])
        np.testing.assert_allclose(sentence, states[owners >= 0].mean(0), atol=1e-4)
        for word in range(len(text.split())):
            np.testing.assert_allclose(next(vectors), states[owners == word].mean(0), atol=1e-4)
    assert [row["word"] for row in words] == " ".join(TEXTS).split()


@pytest.mark.parametrize(
    "variant", ["roberta", "roberta-pre-norm", "gpt2", "llama", "t5", "sprint", "lstm"]
)
def test_vectors_are_means_of_transformers_hidden_states(variant, tmp_path, copied_code):
    export(tiny_learner(variant).model, tmp_path / "model")
    network = transformers.AutoModel.from_pretrained(tmp_path / "model", trust_remote_code=True)
    assert_embeds_as(network.encoder if variant == "t5" else network, tmp_path / "model")


def test_so_are_those_of_a_model_that_runs_in_transformers(tmp_path):
    shape = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ElectraConfig(
        vocab_size=600, num_hidden_layers=2, embedding_size=16, **shape
    )
    model = transformers.ElectraForMaskedLM(config).eval()
    model.save_pretrained(tmp_path)
    tiny_tokenizer().framed("both").save(tmp_path)
    assert_embeds_as(model.base_model, tmp_path)


def test_a_prefix_is_read_and_a_long_text_is_read_in_windows(causal_run):
    whole = firstwords.embed(causal_run, "the dog sleeps " * 60, by="word").vectors
    rest = firstwords.embed(causal_run, [{"prefix": "the dog", "text": "sleeps"}]).vectors
    assert whole.shape == (180, 32)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(rest[0], whole[2], atol=1e-5)


def test_the_vectors_are_written_with_their_table_and_never_over_the_input(
    cli, causal_run, tmp_path
):
    file = write_csv(tmp_path / "in.csv", [["sentence", "kind"], [TEXTS[0], "=a"], [TEXTS[1], "b"]])
    expected = firstwords.embed(causal_run, TEXTS, layers=[0, 2]).vectors
    assert cli("embed", causal_run, file, "--out", tmp_path / "a.npy").code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected[:, 1])
    assert (tmp_path / "a.csv").read_text().splitlines()[:2] == [
        "item,text,kind",
        f"1,{TEXTS[0]},'=a",
    ]
    cli("embed", causal_run, file, "--layers", "0,-1", "--out", tmp_path / "a.safetensors")
    stored = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    np.testing.assert_array_equal(np.stack([stored["layer_0"], stored["layer_2"]], 1), expected)
    assert "would replace" in cli("embed", causal_run, file, "--out", tmp_path / "in.npy").err
    assert (
        "0, its embeddings, to 2"
        in cli("embed", causal_run, file, "--layers=3", "--out", tmp_path / "b.npy").err
    )


def test_greedy_text_is_that_of_transformers(causal_run):
    network = transformers.AutoModelForCausalLM.from_pretrained(causal_run / "model")
    tokenizer, prompts = firstwords.load(causal_run).tokenizer.backend, ["the dog", "a", ""]
    rows = firstwords.generate(causal_run, prompts, temperature=0, max_words=4)
    for prompt, row in zip(prompts, rows, strict=True):
        ids = torch.tensor([tokenizer.encode(prompt).ids])
        made = network.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=20)
        assert (
            row["text"].split()
            == tokenizer.decode(made[0].tolist()).split()[: len(prompt.split()) + 4]
        )


def test_words_are_drawn_with_the_models_probabilities(causal_run):
    model, how = firstwords.load(causal_run), {"max_words": 1, "temperature": 0.7}
    rows = firstwords.generate(model, "the dog", samples=600, **how)
    (_, _, token) = firstwords.score(model, "the dog sleeps", by="token", top=1, temperature=0.7)
    (best,) = token.top
    count = Counter(row["continuation"] for row in rows)[best["piece"]]
    assert stats.binomtest(count, 600, best["probability"]).pvalue > 0.01
    assert firstwords.generate(model, "the dog", samples=5, **how) == rows[:5]
    assert firstwords.generate(model, "the dog", samples=20, seed=1, **how) != rows[:20]


def test_the_command_takes_piped_prompts_or_none(cli, causal_run, run):
    lines = cli(
        "generate", causal_run, "--max-words", 2, stdin="the dog\n\na cat\n"
    ).out.splitlines()
    assert [line.split()[:2] for line in lines] == [["the", "dog"], ["a", "cat"]]
    assert len(cli("generate", causal_run, "--samples", 3).out.splitlines()) == 3
    with pytest.raises(InputError, match="cannot generate"):
        firstwords.generate(run)
