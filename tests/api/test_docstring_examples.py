"""The example in each verb's docstring runs, and prints what it says."""

import doctest
import inspect
import shutil
from pathlib import Path

from labelled import write_reviews

import firstwords

# Later examples use the folders that earlier ones write.
FIRST = ["prepare", "train", "finetune"]
STUDY = """
factors: {width: [32, 64]}
stages:
  first: {train: my_texts/, steps: 1, set: {model.width: $width}}
  grammar: {evaluate: pairs/}
"""


def write_the_files_that_the_examples_name(corpus, suite):
    Path("my_texts").mkdir()
    shutil.copy(corpus, "my_texts")
    shutil.copytree(suite, "pairs")
    Path("mine.yaml").write_text(STUDY)
    write_reviews(Path("reviews.csv"), 40, seed=0)


def test_every_verb_has_an_example_that_runs(corpus, suite, tmp_path, monkeypatch, no_drawing):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FIRSTWORDS_DATA", raising=False)
    write_the_files_that_the_examples_name(corpus, suite)
    verbs = [name for name in firstwords.__all__ if name.isalpha() and name.islower()]
    assert len(verbs) >= 12
    for name in dict.fromkeys([*FIRST, *verbs]):
        docstring = getattr(firstwords, name).__doc__
        test = doctest.DocTestParser().get_doctest(
            docstring, {"firstwords": firstwords}, name, None, None
        )
        assert test.examples, f"{name} has no example"
        report = []
        assert not doctest.DocTestRunner().run(test, out=report.append).failed, "".join(report)


def test_every_argument_of_a_verb_is_documented():
    for name in firstwords.__all__:
        if inspect.isfunction(verb := getattr(firstwords, name)):
            for argument in inspect.signature(verb).parameters:
                assert f"{argument}: " in verb.__doc__, f"{name} does not document {argument}"
