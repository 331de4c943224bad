"""Each published experiment, shrunk, on data in the demo's language under the real names."""

import pytest
from experiments import MISMATCH, wide
from named_sets import write_named_sets
from tiny import TINY

import firstwords
from firstwords.core.downloads.catalogue import DATA_SETS
from firstwords.core.downloads.fetch import no_downloads
from firstwords.core.files import read_yaml
from firstwords.studies.design import packaged_studies, read_design
from firstwords.studies.grid import build_grid


@pytest.fixture(scope="module")
def data(suite, tmp_path_factory):
    return write_named_sets(tmp_path_factory.mktemp("data"), suite)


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
