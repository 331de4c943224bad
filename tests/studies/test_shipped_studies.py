"""Each published experiment, shrunk, on data in the demo's language under the real names."""

import shutil

import pytest
from experiments import MISMATCH, wide
from labelled import clauses, write_task
from sample_texts import conllu
from tiny import TINY, sentences, write_jsonl

import firstwords
from firstwords.core.downloads.catalogue import DATA_SETS
from firstwords.core.downloads.fetch import no_downloads
from firstwords.core.files import read_yaml
from firstwords.studies.design import packaged_studies, read_design
from firstwords.studies.grid import build_grid

CORPORA = ("childes", "wikipedia", "gutenberg_children", "simple_wikipedia")
CLASSES = {"the": "DET", "today": "ADV"}


@pytest.fixture(scope="module")
def data(suite, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")

    def write(path, lines):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("".join(f"{line}\n" for line in lines))

    for number, name in enumerate(CORPORA):
        write(f"corpora/{name}/text.txt", sentences()[number::4])
    for name in ("blimp", "zorro"):
        shutil.copytree(suite, root / "eval" / name)
    texts = [(subject, [*subject, *rest[0], *rest[1]]) for subject, *rest in clauses(36, 0)]
    write("eval/qamr/wiki-sentences.tsv", (f"s{n}\t{' '.join(t[1])}" for n, t in enumerate(texts)))
    for seed, part in enumerate(("train", "dev", "test")):
        own = list(enumerate(texts))[seed::3]
        write(
            f"eval/qamr/filtered/{part}.tsv",
            (f"s{n}\t0\t0\t0\t0\twho ?\t0 1\t1:0\t2:1" for n, _ in own),
        )
        write(
            f"eval/qasrl_2015/wiki1.{part}.qa",
            (
                f"s{n}\t1\n{' '.join(words)}\n{len(who)}\tlikes\t1\n"
                f"who\t_\t_\tlikes\t_\t_\t_\t?\t{' '.join(who)}\n"
                for n, (who, words) in own
            ),
        )
        roles = write_task(root, "srl", 12, seed).read_text().splitlines()
        write(f"eval/propbank_ewt/{part}.gold_conll", roles)
    words = [sentence.split() for sentence in sentences()[:60]]
    tagged = (
        ", ".join(f"{n} {w} {CLASSES.get(w, 'NOUN')}" for n, w in enumerate(s, 1)) for s in words
    )
    write("eval/ud_english_ewt/en_ewt-ud-train.conllu", [conllu(*tagged)])
    times = [
        {"item": i, "zone": n, "word": w, "rt": 200 + i * n % 17, "log_frequency": len(w) % 3}
        for i, sentence in enumerate(words[:20])
        for n, w in enumerate(sentence, 1)
    ]
    write_jsonl(root / "eval" / "naturalstories" / "times.jsonl", times)
    return root


@pytest.mark.parametrize("name", packaged_studies())
def test_it_runs_end_to_end(name, data, in_this_process, no_drawing, tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTWORDS_DATA", str(data))
    scale = None if name == "rearing" else "laptop"  # it is meant for a laptop
    design = read_design(name, scale, {})
    tiny = {**TINY, "model.max_length": 512, "data.max_length": 112, "model.layers": 1}
    changes = {**tiny, "train.steps": 2, "train.held_out_checks": 0, "seeds": 1}
    changes |= {"pairs": 1} if "pairs" in design.values else {}
    # Starting corpora differ only in their text.
    for factor in {"start", "width"}.intersection(design.factors):
        changes[factor] = dict([design.factors[factor].popitem()])
    if "layers" in design.factors:
        del changes["model.layers"]
        changes["layers"] = [1, 2]
    if name == "rearing":
        stimuli = str(wide(data / "stimuli.csv"))
        changes |= {"stimuli": stimuli, "embedded_question": "near", "along_the_way": [20]}
        changes["stages.filler_gap.contrast.licensing"] = MISMATCH
    result = firstwords.study(name, tmp_path, scale=scale, set=changes)
    assert [run for run in result.runs if run["status"] != "finished"] == []
    assert all(score.score is not None for score in result.scores)
    assert result.comparison.comparisons


@pytest.mark.parametrize("name", packaged_studies())
def test_at_the_papers_scale_it_names_its_data(name, tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTWORDS_DATA", str(tmp_path))
    named = set()
    for scale in ("paper",) if name == "rearing" else ("paper", "laptop"):
        with no_downloads():
            grid = build_grid(read_design(name, scale, {"seeds": 1}))
        for stage in grid.stages.values():
            for value in filter(None, map(stage.arguments.get, ("corpus", "task", "suites"))):
                named.update(value if isinstance(value, list) else [value])
    data = read_yaml(packaged_studies()[name])["data"]
    assert named <= data.keys() | (DATA_SETS.keys() & data.values())
