"""Trains BabyBERTa for its full 260,000 steps on childes, with and without unmasking removal.

    OMP_NUM_THREADS=1 python benchmarks/babyberta_full.py runs/ 90-10 &
    OMP_NUM_THREADS=1 python benchmarks/babyberta_full.py runs/ 80-10-10
    python benchmarks/babyberta_full.py runs/    # the tables and the figure

The same commands go on after an interruption, and the last one shows as much as there is. The two
arms share their seed, their tokenizer and the order of their sentences.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from figures import BLUE, ORANGE, row_of_panels, save
from laptop_quality import on_the_other_pairs
from machine import corpus_paths, hardware, print_row, remembered

import firstwords
from firstwords.core.runs import Run

STEPS, MILESTONE_STEPS = 260_000, 20_000
# Milestones are counted in words. A batch of childes has a little more than so many, so each
# milestone comes about 2% early. The tables and the figure give its real step.
WORDS_PER_STEP = 97.7
COLOURS = {"90-10": BLUE, "80-10-10": ORANGE}
# Along the way, PLL takes only the first pairs of each paradigm, as it costs ten times as much.
LIMITS = {"holistic": None, "pll": 100}
TASKS = ("qamr", "propbank_ewt")
# One released run on AO-CHILDES, scored holistically from the losses in Zorro's repository.
PUBLISHED = {60_000: 67.2, 160_000: 73.8, 260_000: 75.3}


def summary(result: firstwords.TaskResult) -> dict[str, Any]:
    return {"score": result.score, "interval": result.interval}


def train(run: Path) -> None:
    words = [round(n * WORDS_PER_STEP) for n in range(MILESTONE_STEPS, STEPS, MILESTONE_STEPS)]
    how: dict[str, Any] = {"steps": STEPS, "milestones": words, "threads": 1}
    changes = {"objective.policy": run.name}
    firstwords.train(corpus_paths("childes"), run, recipe="babyberta", set=changes, **how)


def zorro(run: Path, model: Path, method: str, limit: int | None) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        out = run.with_name(f"{run.name}-zorro") / model.name
        (result,) = firstwords.evaluate(model, "zorro", method=method, limit=limit, out=out).results
        if limit is None and model == Run(run).model:
            return summary(result) | {"other_pairs": on_the_other_pairs(result)}
        return summary(result)

    name = f"{run.name}-{model.name}-{method}-{limit or 'all'}.json"
    return remembered(run.with_name(name), measure)


def logged(run: Path, wanted: str, key: str, value: float) -> float:
    """Interpolate one column of the run's log at a value of another."""
    log = list(map(json.loads, Run(run).metrics.read_text().splitlines()))
    known, values = ([0, *(row[name] for row in log)] for name in (key, wanted))
    return float(np.interp(value, known, values))


def minutes(run: Path, step: int) -> str:
    return f"{logged(run, 'train_seconds', 'step', step) / 60:.0f}"


def curve(run: Path, method: str) -> dict[int, float]:
    """Return the Zorro score of each model that the run has saved so far, by its step."""
    models = {
        round(int(logged(run, "step", "words_seen", seen)), -2): model
        for seen, model in Run(run).saved_milestones().items()
    }
    if Run(run).finished():
        models[STEPS] = Run(run).model
    return {
        step: zorro(run, each, method, LIMITS[method])["score"] for step, each in models.items()
    }


def final_scores(run: Path) -> list[dict[str, Any]]:
    """Score a finished run on all of Zorro by each method, and fine-tune it on each task."""

    def fine_tuned(task: str) -> dict[str, Any]:
        out = run.with_name(f"{run.name}-{task}")
        return remembered(
            out.with_suffix(".json"),
            lambda: summary(firstwords.finetune(run, task, out).results[0]),
        )

    return [*(zorro(run, Run(run).model, each, None) for each in LIMITS), *map(fine_tuned, TASKS)]


def draw(runs: list[Path], file: Path) -> None:
    figure, panels = row_of_panels(2, (7.6, 3.2), sharey=True)
    for axes, method, title in zip(panels, LIMITS, ("Holistic", "By PLL"), strict=True):
        for run in runs:
            points = curve(run, method)
            thousands, colour = [step / 1000 for step in points], COLOURS[run.name]
            axes.plot(thousands, list(points.values()), ".-", color=colour, label=run.name)
        axes.axhline(50, color="grey", linestyle=":", linewidth=1)
        axes.set_title(title, size=10)
        axes.set(xlabel="thousands of steps", xlim=(0, 1.03 * STEPS / 1000))
    published = [steps / 1000 for steps in PUBLISHED], list(PUBLISHED.values())
    panels[0].plot(*published, "kD", markersize=4, label="a released run, on AO-CHILDES")
    panels[0].set_ylabel("Zorro, % correct (chance: 50)")
    figure.legend(
        loc="outside lower center",
        handles=panels[0].get_legend_handles_labels()[0],
        ncols=3,
        frameon=False,
    )
    save(figure, file)


def print_tables(runs: list[Path]) -> None:
    print(hardware(), end="\n\n")
    columns = [(run, method) for method in LIMITS for run in runs]
    names = (f"{run.name}, {method.replace('pll', 'PLL')}" for run, method in columns)
    print_row(["Steps", "Minutes", "Published, holistic", *names], header=True)
    curves = [curve(*column) for column in columns]
    for step in sorted(set().union(*curves)):
        points = (f"{each[step]:.1f}" if step in each else "" for each in curves)
        aim = MILESTONE_STEPS * round(step / MILESTONE_STEPS)
        published = f"{PUBLISHED[aim]}, at {aim:,}" if aim in PUBLISHED else ""
        time = minutes(runs[0], step) if step in curves[0] else ""
        print_row([f"{step:,}", time, published, *points])
    print()
    tests = ["Zorro, holistic", "Zorro, PLL", "QAMR", "PropBank"]
    print_row(["Policy", "Minutes", *tests, "Zorro, the default's pairs"], header=True)
    for run in (run for run in runs if Run(run).finished()):
        scores = final_scores(run)
        cells = ("{:.1f} ({:.1f}-{:.1f})".format(r["score"], *r["interval"]) for r in scores)
        others = " and ".join(f"{r['other_pairs']:.1f}" for r in scores[: len(LIMITS)])
        print_row([run.name, minutes(run, STEPS), *cells, others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("policy", nargs="?", choices=list(COLOURS))
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    if given.policy:
        train(run := given.folder / given.policy)
        for method in LIMITS:
            curve(run, method)
        final_scores(run)
    else:
        runs = [run for policy in COLOURS if Run(run := given.folder / policy).saved_milestones()]
        print_tables(runs)
        draw(runs, given.folder / "babyberta.svg")


if __name__ == "__main__":
    main()
