"""Studies, from their files to their tables."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import yaml
from labelled import write_task
from tiny import TINY, assert_same_weights, train_tiny

import firstwords
from firstwords import InputError
from firstwords.studies.design import read_design
from firstwords.studies.grid import build_grid
from firstwords.studies.launchers import worker_environment

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture
def design(corpus, suite, tmp_path):
    def write(**changes):
        values = {
            "recipe": "demo",
            "set": {**TINY, "train.steps": 4},
            "seeds": 2,
            "factors": {"policy": ["80-10-10", "90-10"]},
            "stages": {
                "first": {"train": str(corpus), "set": {"objective.policy": "$policy"}},
                "grammar": {"evaluate": str(suite), "limit": 2},
            },
        }
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(values | changes, sort_keys=False))
        return tmp_path / "study.yaml"

    return write


def folder_of(result, name):
    return result.folder / "stages" / next(run["id"] for run in result.runs if run["name"] == name)


def test_shared_stages_run_once_and_equal_the_plain_calls(
    design, corpus, suite, in_this_process, tmp_path
):
    task = str(write_task(tmp_path, "classify", 20))
    stages = {
        "clean": {"prepare": str(corpus)},
        "first": {"train": "$clean", "set": {"objective.policy": "$start"}},
        "more": {"continue": "$clean", "shards": 2, "times": "$rounds", "steps": 2},
        "adapted": {"adapt": "classify", "train": task, "steps": 2},
        "tuned": {"finetune": "classify", "train": task, "epochs": 1},
        "grammar": {"evaluate": str(suite), "limit": 2, "model": "$first"},
    }
    factors = {"start": ["80-10-10", "90-10"], "rounds": [0, 1, 2]}
    result = firstwords.study(design(stages=stages, factors=factors, seeds=[5]), tmp_path / "out")
    verbs = [run["verb"] for run in result.runs]
    assert [verbs.count(v) for v in ("prepare", "train", "continue", "evaluate")] == [1, 2, 4, 2]
    assert len(in_this_process) == len(verbs) == 21

    policy = {"objective.policy": "80-10-10"}
    model = train_tiny(corpus, tmp_path / "0", changes=policy, steps=4, seed=5).run
    for shard in (1, 2):
        how = {"init": model, "shards": 2, "shard": shard, "steps": 2, "seed": 5}
        model = firstwords.train(corpus, tmp_path / str(shard), **how).run
    assert_same_weights(
        model, folder_of(result, "more, shard 2 (start=80-10-10, rounds=2, seed=5)")
    )
    # Conditions that share a stage have no difference in it to test.
    assert sum(row.task == "synthetic-pairs" for row in result.comparison.comparisons) == 3


def test_only_what_is_new_runs(design, corpus, in_this_process, tmp_path):
    def newly_run(file, **changes):
        in_this_process.clear()
        firstwords.study(file, tmp_path / "out", set=changes)
        return [name for name in in_this_process if name.startswith("first")]

    assert len(newly_run(design(), seeds=1)) == 2
    assert newly_run(design()) == [f"first (policy={p}, seed=1)" for p in ("80-10-10", "90-10")]
    assert len(newly_run(design(), policy=["100-0", "90-10"])) == 2
    moved = shutil.copy(corpus, tmp_path / "moved.txt")
    assert newly_run(design(), **{"stages.first.train": str(moved)}) == []
    moved.write_text(corpus.read_text() + "the dog runs .\n")
    assert len(newly_run(design(), **{"stages.first.train": str(moved), "seeds": 1})) == 2

    newly_run(design())
    (row,) = firstwords.compare(
        f"{tmp_path}/out:policy=90-10", f"{tmp_path}/out:policy=80-10-10"
    ).comparisons
    assert [row] == firstwords.study(design(), tmp_path / "out").comparison.comparisons
    assert row.seeds == (2, 2)


def test_a_failed_run_stops_no_other(design, cli, in_this_process, tmp_path):
    flags = ["--set=stages.first.set.train.lr=$policy", "--set=policy={wild: 1.0e+30, calm: 0.001}"]
    flags += ["--set=stages.first.set.objective.policy=90-10", "--out", tmp_path / "out"]
    outcome = cli("study", design(), *flags)
    rows = [line.split() for line in outcome.out.splitlines()]
    assert outcome.code == 1
    assert rows[1] == ["wild", "failed"]
    assert 0 <= float(rows[2][1]) <= 100
    assert "learning rate is probably too high" in (tmp_path / "out" / "report.html").read_text()


def test_a_dry_run_writes_nothing_and_estimates(design, cli, tmp_path):
    def runs(*flags):
        outcome = cli("study", design(), "--out", tmp_path / "out", "--dry-run", "--json", *flags)
        return json.loads(outcome.out)["runs"]

    short, long = runs(), runs("--set=train.words=100M")
    assert len(short) == 8
    assert long[0]["seconds"] > 10 * short[0]["seconds"] > 0 < short[0]["bytes"]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stages.grammar.evaluate": "no/such/suite"}, "no/such/suite"),
        ({"stages.first.train": "no/such/text"}, "no/such/text does not exist"),
        ({"stages.first.epoch": 1}, "Did you mean epochs"),
        ({"policy": ["90-10", "90-20"]}, "policy=90-20"),
        ({"policy": ["90-10", "90-10"]}, "twice"),
        ({"train.learning_rate": 1}, "train.learning_rate is not a setting"),
        ({"factors.unused": [1, 2]}, "No stage uses the factor unused"),
        ({"stages.first.train": "$polcy"}, "Did you mean policy"),
        ({"stages.first.train": "$grammar"}, "before it is there"),
        ({"stages.first.train": None}, "no model yet"),
        ({"stages.first.evaluate": "x"}, "exactly one of"),
        ({"stages.later": {"continue": "x", "times": 2}}, "needs 2 shards"),
        ({"seeds": 10**9}, "limit is 10,000"),
        ({"seed": 1}, "Did you mean seeds"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(design, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        firstwords.study(design(), tmp_path / "out", set=changes)
    assert not (tmp_path / "out").exists()


def test_a_file_as_people_write_it(design, tmp_path):
    text = design().read_text().replace("- 80-10-10\n  - 90-10", "- no\n  - 3:1")
    (file := tmp_path / "own.yaml").write_bytes(
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    )
    grid = build_grid(read_design(file, None, {}))
    assert [condition.levels["policy"] for condition in grid.conditions] == ["no", "3:1"]
    file.write_text(text + "  grammar: {evaluate: zorro}\n")
    with pytest.raises(InputError, match=r"line \d+: grammar is there twice"):
        read_design(file, None, {})


def test_jobs_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [worker_environment(n, 3)["CUDA_VISIBLE_DEVICES"] for n in range(3)] == ["4", "6", "4"]


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_a_stop_and_a_killed_worker_lose_nothing(design, corpus, in_this_process, tmp_path):
    file, out = (
        design(seeds=1, set={**TINY, "train.steps": 150, "train.log_steps": 5}),
        tmp_path / "out",
    )
    command = [sys.executable, "-m", "firstwords", "study", file, "--out", out, "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as study:
        wait_for(lambda: sum(f.stat().st_size > 0 for f in out.glob("*/*/metrics.jsonl")) == 2)
        psutil.Process(study.pid).children()[0].kill()
        wait_for(lambda: any("killed" in f.read_text() for f in out.glob("logs/*.json")))
        study.send_signal(signal.SIGTERM)
        assert "Run the same command" in study.stderr.read()
    assert len(list(out.glob("stages/*/checkpoints/*.pt"))) == 1

    result = firstwords.study(file, out)
    assert {run["status"] for run in result.runs} == {"finished"}
    for policy in ("80-10-10", "90-10"):
        plain = train_tiny(
            corpus, tmp_path / policy, changes={"objective.policy": policy}, steps=150
        )
        assert_same_weights(plain.run, folder_of(result, f"first (policy={policy}, seed=0)"))


@pytest.mark.skipif(not os.getenv("FIRSTWORDS_SLURM"), reason="FIRSTWORDS_SLURM is not set")
def test_slurm_runs_the_stages(design, tmp_path):
    result = firstwords.study(
        design(seeds=1, slurm={"cpus_per_task": 1}), tmp_path / "out", slurm=True
    )
    assert [run["status"] for run in result.runs] == ["finished"] * 4
