"""A result knows its model and its items by their contents, and not by their names."""

import shutil

import pytest
import torch
from tiny import tiny_learner

import firstwords

PAIRS = "condition,good,bad\na,the dog runs,the dog run\na,dogs run,dogs runs\nb,we run,we runs\n"


@pytest.fixture(scope="module")
def model():
    return tiny_learner("gpt2").model


def result_on(model, path, content, **options):
    path.write_bytes(content.encode())
    return firstwords.evaluate(model, path, out=path.parent / "out", **options).results[0]


def test_a_model_is_known_by_its_contents(run, tmp_path):
    copy, loaded = shutil.copytree(run, tmp_path / "copy"), firstwords.load(run)

    def fingerprint(model):
        return result_on(model, tmp_path / "a.csv", PAIRS).model_fingerprint

    (same,) = {fingerprint(model) for model in (run, copy, copy / "model", loaded)}
    with torch.no_grad():
        loaded.backbone.output_bias[3] += 1e-3
    assert same and fingerprint(loaded) != same


def test_items_are_known_by_their_contents(model, tmp_path):
    def fingerprint(name, content):
        return result_on(model, tmp_path / name, content).items_fingerprint

    plain = fingerprint("a.csv", PAIRS)
    assert fingerprint("b.tsv", PAIRS.replace(",", "\t").replace("\n", "\r\n")) == plain
    edits = [("we runs", "we ran"), ("good,bad", "bad,good"), ("a,dogs", "b,dogs")]
    assert len({plain, *(fingerprint("a.csv", PAIRS.replace(*edit)) for edit in edits)}) == 4
    lines = "we runs\nwe run\n"
    assert fingerprint("one.txt", lines) == fingerprint("other-name.txt", lines)
