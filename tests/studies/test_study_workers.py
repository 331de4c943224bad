"""The processes and Slurm jobs that run a study's stages."""

import os
import signal
import sys
from pathlib import Path

import pytest
import yaml
from tiny import TINY

import firstwords
from firstwords.results.study_folder import StudyFolder
from firstwords.studies.launchers import _cause_of_death
from firstwords.studies.slurm import Slurm, job_options
from firstwords.studies.stage import Stage

OWN = """\
import sys
from firstwords.extend import Masked

class Own(Masked):
    pass

def leave(text):
    sys.exit("no licence for the parser")
"""


def test_a_worker_imports_the_designs_code_and_nothing_else_and_names_its_crash(
    corpus, suite, no_drawing, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    Path("statistics.py").write_text("open('ran', 'w').close()\n")
    Path("experiment").mkdir()
    Path("experiment/own.py").write_text(OWN)
    changes = {**TINY, "train.steps": 1, "objective.kind": "experiment.own:Own"}
    stages = {
        "first": {"train": str(corpus), "set": changes},
        "grammar": {"evaluate": str(suite), "limit": 1},
        "last": {"prepare": str(corpus), "remove_if": "experiment.own:leave"},
    }
    design = {"recipe": "demo", "seeds": 1, "stages": stages}
    Path("design.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    result = firstwords.study("design.yaml", "experiment/out")
    assert [run["status"] for run in result.runs] == ["finished", "finished", "failed"]
    assert result.runs[2]["error"] == (
        "Its process ended with exit code 1. Its last output was: no licence for the parser"
    )
    assert not Path("ran").exists()


def test_only_a_kill_is_put_down_to_memory(tmp_path):
    assert "memory" in _cause_of_death(-signal.SIGKILL, tmp_path / "log")
    assert "memory" not in _cause_of_death(-signal.SIGSEGV, tmp_path / "log")
    assert "Segmentation fault" in _cause_of_death(-signal.SIGSEGV, tmp_path / "log")


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        (90, 90),
        ("90", 90),
        ("90:30", 91),
        ("02:00:00", 120),
        ("1-12", 2160),
        ("1-0:30", 1470),
        ("2-01:01:01", 2942),
        ("UNLIMITED", 0),
    ],
)
def test_each_of_slurms_time_formats_is_read(limit, minutes):
    assert job_options({"time": limit})["time"] == minutes


def test_a_slurm_job_has_the_options_and_its_early_end_is_explained(tmp_path, monkeypatch):
    from submitit.core.utils import DelayedSubmission

    for name, reply in {"sbatch": "Submitted batch job 7", "srun": "", "squeue": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {reply}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    study = StudyFolder(tmp_path / "out")
    options = {"time": "02:00:00", "setup": "module load cuda", "exclusive": False, "mem": "8G"}
    launcher = Slurm(study, options, None)
    launcher.start("train-0", Stage("train", {}))

    logs = study.folder / "logs" / "slurm"
    lines = (logs / "7_submission.sh").read_text().splitlines()
    assert {"#SBATCH --time=120", "#SBATCH --mem=8G", "module load cuda"} <= {*lines}
    assert not any("exclusive" in line for line in lines)
    assert any(" -P -u -m submitit" in line for line in lines)
    # submitit multiplies this when it decides whether to requeue.
    assert DelayedSubmission.load(logs / "7_submitted.pkl")._timeout_min == 120

    (logs / "7_0_log.err").write_text("starting\nModuleNotFoundError: No module named 'torch'\n")
    assert launcher.wait() == "train-0"
    assert study.state("train-0")["error"].endswith("No module named 'torch'")
