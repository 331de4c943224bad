"""Evaluates every checkpoint of a run or a study, and saves the long tables and their plots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstwords.core.console import say
from firstwords.evaluation.checkpoints import RunCheckpoints
from firstwords.evaluation.run import Model, UnsavedResultsError, save_each
from firstwords.results.study_folder import StudyFolder
from firstwords.results.trajectories import (
    FOLDER,
    Trajectory,
    compacted,
    means_by_condition,
    trajectory_name,
    write_long_tables,
)
from firstwords.results.types import Evaluation, TaskResult, with_fields

from . import pages


@dataclass(frozen=True)
class CheckpointEvaluation:
    """The checkpoints to test, and where their results go.

    Attributes:
        runs: The runs, each with its checkpoints.
        study: The study that they are of, if any.
        out: The folder that the user chose, if any.
        test: Returns one model's results, in the same order for every model.
    """

    runs: Sequence[RunCheckpoints]
    study: StudyFolder | None
    out: Path | None
    test: Callable[[Model], list[TaskResult]]

    def run(self) -> Evaluation:
        """Test one model at a time. A failure to save is raised only when all are tested."""
        by_model: list[list[TaskResult]] = []
        total, failure = sum(len(run.checkpoints) for run in self.runs), None
        for run in self.runs:
            for model, labels in run.checkpoints:
                shown = ", ".join(f"{name}={value}" for name, value in labels.items())
                say(f"Testing model {len(by_model) + 1} of {total}: {shown}.")
                by_model.append(
                    [compacted(with_fields(r, labels=labels)) for r in self.test(model)]
                )
            try:
                self._save_run(run, by_model[-len(run.checkpoints) :])
            except (OSError, UnsavedResultsError) as error:
                failure = error
        results = [result for each in by_model for result in each]
        try:
            self._save_tables(by_model)
        except OSError as error:
            failure = error
        evaluation = Evaluation(
            results=results, means=means_by_condition(results) if self.study else []
        )
        if failure:
            message = f"Some results could not be saved ({failure}). Give --out another folder."
            raise UnsavedResultsError(message, results, evaluation.means)
        return evaluation

    def _folder_of(self, run: RunCheckpoints) -> Path:
        if not self.out:
            return run.run.results
        return self.out / run.run.folder.name if self.study else self.out

    def _save_run(self, run: RunCheckpoints, by_model: Sequence[list[TaskResult]]) -> None:
        """Save the final model's results as `eval` does for one model, and the trajectories."""
        folder = self._folder_of(run)
        save_each((with_fields(result, labels={}) for result in by_model[-1]), folder)
        for results in zip(*by_model, strict=True) if by_model[1:] else ():
            Trajectory.of(results).save(folder, trajectory_name(folder, results[-1]))

    def _save_tables(self, by_model: Sequence[list[TaskResult]]) -> None:
        first = self._folder_of(self.runs[0])
        folder = self.out or (self.study.folder if self.study else first)
        for results in zip(*by_model, strict=True):
            name = trajectory_name(first, results[len(self.runs[0].checkpoints) - 1])
            if len(by_model) == len(self.runs):  # so as not to replace the tables of all milestones
                name += "-final"
            write_long_tables(folder, name, results)
            if self.out:
                pages.draw_trajectory(folder / FOLDER / f"{name}.svg", results)
        say(f"The long tables are in {folder / FOLDER}.")
