"""A model's folder gives its own model, or one message, whatever else is in it or wrong with it."""

import codecs
import json
import shutil

import pytest
import safetensors.torch
import torch
from fuzzing import HARMLESS, fuzz
from tiny import tiny_learner, tiny_tokenizer

import firstwords
from firstwords import InputError
from firstwords.hub.export import export
from firstwords.hub.locate import model_fingerprint

SENTENCE = "the dogs sleep ."


def logprob(folder):
    return firstwords.score(folder, [SENTENCE], device="cpu")[0].logprob


def exported(folder, variant="gpt2"):
    if variant != "electra":
        export(tiny_learner(variant).model, folder)
        return folder
    from transformers import ElectraConfig, ElectraForMaskedLM

    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = ElectraConfig(vocab_size=tiny_tokenizer().size, intermediate_size=16, **shape)
    ElectraForMaskedLM(config).save_pretrained(folder)
    tiny_tokenizer().save(folder)
    return folder


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    own = config.get("firstwords", {}).get("model")
    (own or config).update(changes)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("is_sharded", [False, True])
def test_only_a_model_s_own_files_are_loaded_and_fingerprinted(name, is_sharded, tmp_path):
    folder = exported(tmp_path / "model")
    expected, weights = logprob(folder), safetensors.torch.load_file(folder / "model.safetensors")
    weights = {key: weight.clone() for key, weight in weights.items()}
    (folder / "model.safetensors").unlink()
    stem, suffix = name.split(".")
    save = torch.save if suffix == "bin" else safetensors.torch.save_file
    files = {k: f"{stem}-{n % 2}.{suffix}" if is_sharded else name for n, k in enumerate(weights)}
    for file in set(files.values()):
        save({key: weights[key] for key in weights if files[key] == file}, folder / file)
    if is_sharded:
        (folder / f"{name}.index.json").write_text(json.dumps({"weight_map": files}))
    before = model_fingerprint(folder)

    zeros = {key: torch.zeros_like(weight) for key, weight in weights.items()}
    for stray in (f"{stem}_old.{suffix}", f"{stem}-9.{suffix}", "optimizer.bin"):
        save(zeros, folder / stray)
    for stray in ("results.json", "._config.json", "tokenizer_old.json", "notes.py", "vocab.txt"):
        (folder / stray).write_text("{")
    change_config(folder)  # only its layout
    assert (logprob(folder), model_fingerprint(folder)) == (expected, before)

    shutil.copy(folder / f"{stem}_old.{suffix}", folder / file)
    assert model_fingerprint(folder) != before
    (folder / file).write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot be opened"):
        logprob(folder)
    (folder / file).unlink()
    with pytest.raises(InputError, match="is missing" if is_sharded else r"no model\.safetensors"):
        logprob(folder)


def test_only_the_shards_of_the_index_are_fetched_from_the_hub(tmp_path, monkeypatch):
    remote, cache = exported(tmp_path / "remote"), tmp_path / "cache"
    expected = logprob(remote)
    shard = (remote / "model.safetensors").rename(remote / "part-1.safetensors")
    index = {"weight_map": {"all": shard.name}}
    (remote / "model.safetensors.index.json").write_text(json.dumps(index))
    (remote / "model_old.safetensors").touch()
    cache.mkdir()

    def download(name, allow_patterns, tqdm_class):
        for pattern in allow_patterns:
            for file in remote.glob(pattern):
                shutil.copy(file, cache)
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert logprob("someone/model") == expected
    assert model_fingerprint("someone/model") == model_fingerprint(remote)
    assert list(cache.glob("*.safetensors")) == [cache / shard.name]


def test_an_index_names_only_files_beside_it(tmp_path):
    folder = exported(tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"a": "../outside.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="files beside it"):
        logprob(folder)


def test_a_model_s_own_code_is_in_its_fingerprint(tmp_path):
    (tmp_path / "config.json").write_text('{"auto_map": {"AutoModel": "net.Net"}}')
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "net.py").write_text("from .layers import Layer")
    found = set()
    for source in ("Layer = 1", "Layer = 2"):
        (tmp_path / "layers.py").write_text(source)
        found.add(model_fingerprint(tmp_path))
    assert len(found) == 2


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("gpt2", {"n_layer": 10**6}, "the limit is 1,024"),
        ("gpt2", {"n_embd": 2**15, "n_layer": 1000}, "far larger model than its weights"),
        ("gpt2", {"n_positions": 10**7}, "far larger model than its weights"),
        ("gpt2", {"vocab_size": 10**9}, "vocab_size"),
        ("gpt2", {"n_layer": 1}, "its weights have 2 layers"),
        ("gpt2", {"n_head": None}, "n_head"),
        ("gpt2", {"vocab_size": 100}, "its tokenizer has"),
        ("sprint", {"width": 10**5}, "the limit is 65,536"),
        ("sprint", {"feed_forward": 500_000}, "far larger model than its weights"),
        ("sprint", {"layers": 1}, "config.json has no place"),
        ("electra", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("electra", {"hidden_size": 10**5}, "far larger model than its weights"),
        ("electra", {"num_attention_heads": -1}, "num_attention_heads"),
        ("electra", {"hidden_act": "none"}, "cannot be opened"),
    ],
)
def test_a_config_that_does_not_fit_the_weights_is_refused(variant, changes, message, tmp_path):
    change_config(exported(tmp_path / "model", variant), **changes)
    with pytest.raises(InputError, match=message):
        logprob(tmp_path / "model")


@pytest.mark.parametrize(
    ("variant", "file"),
    [
        *((v, "config.json") for v in ("sprint", "gpt-bert", "roberta", "llama", "t5", "electra")),
        ("opt", "config.json"),
        ("roberta", "tokenizer.json"),
        ("roberta", "tokenizer_config.json"),
    ],
)
def test_fuzz_a_model_s_files(variant, file, tmp_path):
    folder = exported(tmp_path / "model", variant)
    # Hugging Face's libraries refuse a byte-order mark.
    harmless = [change for change in HARMLESS if not change(b"{}").startswith(codecs.BOM_UTF8)]
    fuzz(folder / file, lambda: (logprob(folder), model_fingerprint(folder)), 10, harmless)


def test_a_setting_that_fails_only_when_transformers_runs_is_one_message(tmp_path):
    file = exported(tmp_path / "model", "t5") / "config.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"relative_attention_max_distance": 0})
    )
    with pytest.raises(InputError, match=r"failed to run .*config\.json"):
        logprob(file.parent)
